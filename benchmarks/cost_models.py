"""The cost models, as `fit_cost.py` needs them. A product is a shape and whatever else decides its arguments."""

import dataclasses
import functools
import math

import ml_dtypes
import numpy as np

import workbench as wb
from workbench import formats, kernels, profiling
from workbench.kernels.ops.fp8_fp4 import cost as scaled_cost
from workbench.kernels.ops.gemm import cost as dense_cost
from workbench.kernels.ops.sparse import cost as sparse_cost
from workbench.kernels.ops.sparse import metadata
from workbench.profiling.bench import scaled
from workbench.profiling.bench.groups import normal
from workbench.runtime import H100


def side(rng, low, high, unit):
    """A log-uniform multiple of `unit`."""
    return max(round(math.exp(rng.uniform(math.log(low), math.log(high))) / unit), 1) * unit


def empty(*shape):
    return np.empty(shape, ml_dtypes.bfloat16)


class Gemm:
    config, rates = kernels.GemmConfig, dense_cost.RATES
    EPILOGUES = (
        {"activation": "relu", "out_dtype": np.int8, "out_scale": 0.5},
        {"activation": "gelu"},
        *[{}] * 8,
    )

    def draw(self, rng):
        """Rows of any alignment that TMA reads in place. A quarter are large results of a short K."""
        orders, unit = rng.choice(["CF", "CF", "CC", "FF", "FC"]), rng.choice([8, 8, 64, 256])
        short, m_unit = rng.random() < 0.25, rng.choice([1, unit]) if orders[0] == "C" else 8
        m = side(rng, 2048 if short else rng.choice([1, 64, 256]), 16384, m_unit)
        n = side(rng, 1024 if short else 256, 16384, 1 if orders[1] == "F" and rng.random() < 0.15 else unit)
        k = side(rng, 64, 640, min(unit, 64)) if short else side(rng, 200, 16384, unit)
        return (m, n, k), orders, rng.choice(self.EPILOGUES[: 4 if short else None])

    def _arguments(self, product, new):
        (m, n, k), orders, epilogue = product
        a = new(m, k) if orders[0] == "C" else new(k, m).T
        b = new(k, n) if orders[1] == "C" else new(n, k).T
        return (a, b, new(n)) if epilogue else (a, b)

    def plan(self, product, config=None):
        return kernels.plan_gemm(*self._arguments(product, empty), config=config, **product[2])

    def task(self, product):
        return dataclasses.asdict(self.plan(product).task)

    def ranked(self, task, count):
        return [config for config, _ in dense_cost.ranked(dense_cost.Task(**task), count)]

    def contender(self, product):
        """Each configuration is checked against the default one's result."""
        args, gemm = self._arguments(product, normal), functools.partial(kernels.gemm, **product[2])
        tolerance = {"relu": 0.25, "gelu": 0.05}.get(product[2].get("activation"))
        return profiling.Contender(gemm, args, gemm(*args), tolerance=tolerance)

    def estimator(self, task, configs):
        return functools.partial(
            dense_cost.estimate, dense_cost.Task(**task), dense_cost.Table.of(configs), H100.sm_count
        )


class Linear:
    """A kernel of `kernels.linear`, whose task is just a shape."""

    def draw(self, rng):
        return ((side(rng, 1, rng.choice([128, 4096]), 1), side(rng, 1024, 32768, 64), side(rng, 1024, 16384, 512)),)

    def task(self, product):
        return product[0]


class Scaled(Linear):
    def __init__(self, config, x_format, w_format):
        self.config, self.rates, self.formats = config, scaled_cost.RATES[config], (x_format, w_format)

    def plan(self, product, config):
        def operand(rows, format):
            if format is None:
                return empty(rows, k)
            scales = np.empty(format.scales_shape((rows, k)), format.scale_dtype)
            return wb.Quantized(format, np.empty(format.data_shape((rows, k)), np.uint8), scales)

        m, n, k = product[0]
        return kernels.plan_linear(*map(operand, (m, n), self.formats), config=config)

    def ranked(self, shape, count):
        return scaled_cost.ranked(self.config, shape, count)

    def contender(self, product):
        arrays = zip(scaled.operands(product[0]), self.formats, strict=True)
        return scaled.contender(*(wb.quantize(array, format) if format else array for array, format in arrays))

    def estimator(self, shape, configs):
        return functools.partial(scaled_cost.estimate, self.config, shape, scaled_cost.Table.of(configs), H100.sm_count)


class Sparse(Linear):
    config, rates = kernels.SparseConfig, sparse_cost.RATES

    def plan(self, product, config):
        m, n, k = product[0]
        w = kernels.Sparse((n, k), empty(n, k // 2), np.empty(metadata.shape_for(n, k), np.int32))
        return kernels.plan_linear(empty(m, k), w, config=config)

    def ranked(self, shape, count):
        configs, table = sparse_cost.candidates()
        return [configs[i] for i in sparse_cost.estimate(*shape, table, H100.sm_count).argsort()[:count]]

    def contender(self, product):
        x, w = scaled.operands(product[0])
        w = kernels.prune(w)
        return profiling.Contender(kernels.linear, (x, kernels.compress(w)), x.float() @ w.float().T)

    def estimator(self, shape, configs):
        return functools.partial(sparse_cost.estimate, *shape, sparse_cost.table_of(configs), H100.sm_count)


MODELS = {
    "gemm": Gemm(),
    "fp8": Scaled(kernels.Fp8Config, formats.as_format("fp8_block"), formats.as_format("fp8_block", (128, 128))),
    "fp4": Scaled(kernels.Fp4Config, None, formats.as_format("mxfp4")),
    "sparse": Sparse(),
}
