import numpy as np

from workbench import formats


def awkward(shape, dtype, seed=0, format="mxfp8"):
    """Runs of 32 at every magnitude, with ties, zeros of both signs, subnormals, NaN and infinity among them.

    There is no NaN if `format` has no way to store one.
    """
    rng, size = np.random.default_rng(seed), int(np.prod(shape))
    runs = -(-size // 32)
    x = np.where(rng.random((runs, 1)) < 0.3, rng.integers(-28, 29, (runs, 32)) / 4, rng.normal(size=(runs, 32)))
    x *= np.exp2(
        np.where(rng.random((runs, 1)) < 0.7, rng.integers(-8, 9, (runs, 1)), rng.integers(-150, 9, (runs, 1)))
    )
    x[rng.random(x.shape) < 0.02] *= 0
    x[1], x[3, 5], x[6, 7], x[8, 0], x[9] = 0, -np.nan, -np.inf, np.inf, x[9] * 2.0**-135
    if not (formats.FORMATS[format].scale or formats.FORMATS[format].element.has_nan):
        x[3, 5] = 0
    return x.ravel()[:size].reshape(shape).astype(dtype)
