# after: allowed = 2**-11
assert (error <= allowed).all()

# after: tensor_lines = [
assert any("HMMA.16816" in line for line in tensor_lines[:8]) and any("LDSM" in line for line in tensor_lines[:8])

# after: viz.explore_gemm(
view = _
assert view.error is None
assert view.set(swizzle=0)[1].panels[2].title.endswith("8 passes")
assert view.set(swizzle=128, tile=(128, 256, 64), stages=8) is None and "shared memory" in view.error
if not gemm_configs.can_race():
    one, two = (gemm_configs.predicted(kernels.GemmConfig("mma", (128, 256, 64), stages)) for stages in (1, 2))
    assert two.seconds < one.seconds

# after: good, bad =
assert np.array_equal(swizzled, plain) and bad > 5 * good

# after: chosen = kernels.gemm(a, b)
from importlib.util import find_spec

assert type(chosen) is type(a)
on_gpu = not runs[-1].simulated

if on_gpu and find_spec("torch"):
    import torch

    x, y = torch.from_numpy(a_host).cuda(), torch.from_numpy(b_host).cuda()
    torch.testing.assert_close(kernels.gemm(x, y), (x.double() @ y.double()).half(), rtol=2**-10, atol=1e-3)

if on_gpu and find_spec("cupy"):
    import cupy

    z = kernels.gemm(cupy.asarray(a_host), cupy.asarray(b_host))
    cupy.testing.assert_allclose(z, exact, rtol=2**-11, atol=1e-3)

if on_gpu and wb.chip(a).capability == 90:  # the simulator rounds as an H100 does
    assert np.array_equal(c, swizzled)

# after: gemm_configs.race("tiles")
if speeds.recorded:
    assert round(speeds.speedup("wgmma, 128x256, fully tuned", "mma.sync, 32x32 tile")) == 5
