import importlib
import sys

import numpy as np
import pytest

import workbench as wb

SOURCE = r"""
__constant__ float weight;
struct Range { int first, last; };
extern "C" __global__ void scale(float* x, float by, Range range) {
    if (threadIdx.x >= range.first && threadIdx.x <= range.last) x[threadIdx.x] *= by * weight;  // the scaling
}
template <int N> __global__ void fill(int* x, int value) { x[threadIdx.x] = N * value; }
"""


@pytest.fixture
def cp():
    with wb.simulate(cuda=True):
        yield importlib.import_module("cupy")


@pytest.fixture
def module(cp):
    return cp.RawModule(code=SOURCE, name_expressions=["fill<3>"])


def bounds(first, last):
    return np.array([(first, last)], "i4,i4")


def test_the_stand_in_is_gone_after_the_block():
    before = sys.modules.get("cupy")
    with wb.simulate(cuda=True):
        assert importlib.import_module("cupyx.profiler").benchmark(print).gpu_times.shape == (1, 1)
    assert sys.modules.get("cupy") is before and "cupyx" not in sys.modules


def test_arrays_behave_as_cupys(cp):
    host = np.arange(6.0)
    x = cp.asarray(host)
    x += 1
    assert host[0] == 0 and cp.asarray(x) is x and type(x.get()) is type(cp.asnumpy(x)) is np.ndarray
    made = [
        x.sum(),
        x[2],
        cp.sum(x),
        cp.sin(x),
        cp.linalg.norm(x),
        cp.dot(x, x),
        *cp.split(x, 2),
        cp.concatenate([x, x]),
    ]
    assert all(type(each) is cp.ndarray for each in made) and made[0].get() == 21 and cp.get_array_module(x) is cp
    random = [cp.random.rand(2, dtype=cp.float32), cp.random.default_rng(0).standard_normal(2, dtype="f4")]
    assert all(type(each) is cp.ndarray and each.dtype == np.float32 for each in random)
    assert x.data.ptr % 256 == 0 and x[1:].data.ptr - x.data.ptr == 8 and x.device.id == 0
    assert cp.cuda.Device().attributes["MultiProcessorCount"] == 132 and cp.cuda.Device().compute_capability == "90"
    with pytest.raises(AssertionError):
        cp.testing.assert_allclose(x, host)


def test_a_modules_kernels_share_its_variables(cp, module):
    cp.ndarray((1,), cp.float32, module.get_global("weight"))[...] = 2
    x, y = cp.ones(8, cp.float32), cp.empty(4, cp.int32)
    module.get_function("scale")((1,), (8,), (x, cp.float32(1.5), bounds(2, 4)))
    module.get_function("fill<3>")((1,), (4,), (y.data.ptr, 5))
    assert x.tolist() == [1, 1, 3, 3, 3, 1, 1, 1] and y.tolist() == [15] * 4


def test_a_fault_has_the_scripts_own_line(cp, module):
    with pytest.raises(wb.KernelFault, match="uninitialized") as raised:
        module.get_function("scale")((1,), (8,), (cp.empty(8, cp.float32), cp.float32(1), bounds(0, 7)))
    with open(__file__) as file:
        assert file.readlines()[raised.value.line - 1].endswith("// the scaling\n")
    assert "test_cupy.py" in str(raised.value)


def test_what_would_go_wrong_on_a_gpu_is_refused(cp, module):
    scale, x = module.get_function("scale"), cp.ones(8, cp.float32)
    with pytest.raises(wb.LaunchError, match="Python float, which CuPy passes as float64"):
        scale((1,), (8,), (x, 1.5, bounds(0, 7)))
    with pytest.raises(TypeError, match="NumPy array"):
        scale((1,), (8,), (x.get(), cp.float32(1), bounds(0, 7)))
    with pytest.raises(wb.LaunchError, match="max_dynamic_shared_size_bytes"):
        scale((1,), (8,), (x, cp.float32(1), bounds(0, 7)), shared_mem=1 << 16)
    scale.max_dynamic_shared_size_bytes = 1 << 16
    scale((1,), (8,), (x, cp.float32(1), bounds(0, 7)), shared_mem=1 << 16)


def test_what_has_no_stand_in_is_named(cp):
    with pytest.raises(wb.LaunchError, match="ElementwiseKernel needs a GPU"):
        cp.ElementwiseKernel("T x", "T y", "y = x")(cp.ones(1))
    with pytest.raises(ModuleNotFoundError, match=r"no stand-in for cupyx\.scipy"):
        importlib.import_module("cupyx.scipy")


def test_a_module_can_come_as_ptx_but_not_as_machine_code(cp, tmp_path):
    source = 'extern "C" __global__ void count(int* x) { x[threadIdx.x] = threadIdx.x; }'
    (path := tmp_path / "count.ptx").write_text(wb.Kernel(source, "count").ptx)
    cp.RawModule(path=str(path)).get_function("count")((1,), (3,), (x := cp.empty(3, cp.int32),))
    assert x.tolist() == [0, 1, 2]
    with pytest.raises(wb.LaunchError, match="machine code"):
        cp.RawModule(path="count.cubin")
