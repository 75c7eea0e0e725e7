import numpy as np
import pytest

import workbench as wb
from workbench.runtime.launch import arguments

SOURCE = """
struct alignas(64) Map { char bytes[128]; };
struct Loose { char bytes[128]; };
struct Pair { int a; float b; };
__global__ void k(float* x, int n, float by) { x[n] = by; }
__global__ void mapped(const __grid_constant__ Map map) {}
__global__ void loose(Loose map) {}
__global__ void paired(Pair pair, bool flag, double d, long long big) {}
__global__ void __launch_bounds__(128) bounded() {}
__global__ void __cluster_dims__(2, 1, 1) clustered() {}
__global__ void with_static(float* x) { __shared__ float s[256]; s[threadIdx.x] = *x; __syncthreads(); *x = s[1]; }
__global__ void hungry(volatile float* x) {
  float held[100];
  _Pragma("unroll") for (int i = 0; i < 100; i++) held[i] = x[i];
  _Pragma("unroll") for (int i = 0; i < 100; i++) x[i] = held[99 - i];
}
"""
X = np.zeros(64, np.float32)
MAP = wb.TensorMap(X, (16,))


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("k", (X, 1), "k takes 3 arguments, not 2"),
        ("k", X, r"such as `\(x,\)`"),
        ("k", (X, np.int64(1), 1.0), r"args\[1\] must be a 32-bit integer. It is of type int64"),
        ("k", (X, 1, np.float64(1)), r"args\[2\] must be a 32-bit float"),
        ("k", (X, 1, np.int32(1)), r"args\[2\]"),
        ("k", (X, np.float32(1), 1.0), r"args\[1\]"),
        ("k", (X, 1.0, 1.0), "It is a Python float"),
        ("k", (X, 2**32, 1.0), "4,294,967,296 does not fit"),
        ("k", (X, X, 1.0), "It is an array"),
        ("k", (X, None, 1.0), "null pointer"),
        ("k", ([1.0], 1, 1.0), "It is a Python list"),
        ("k", (MAP, 1, 1.0), "__grid_constant__"),
        ("mapped", (X,), "must be a tensor map"),
        ("loose", (MAP,), r"alignas\(64\)"),
        ("paired", (X, True, 1.0, 1), r"args\[0\] must be a value of 8 bytes"),
        ("paired", (3, True, 1.0, 1), "NumPy scalar of the exact type"),
    ],
)
def test_wrong_arguments_are_refused_before_the_launch(name, args, words):
    with pytest.raises(wb.LaunchError, match=words):
        wb.Kernel(SOURCE, name).prepare(1, 1, args)


def test_python_numbers_take_their_parameters_types():
    pair = np.array((1, 2), "i4,f4")
    parameters = wb.Kernel(SOURCE, "paired").binary.signature.parameters
    bound = arguments.bind("paired", parameters, (pair, True, 3, -(2**40)))
    expected = [pair, np.uint8(1), np.float64(3), np.int64(-(2**40))]
    assert [value.tobytes() for value in bound] == [value.tobytes() for value in expected]


@pytest.mark.parametrize(
    ("name", "arch", "launch", "words"),
    [
        ("bounded", None, {"grid": 0}, "sides of a grid"),
        ("bounded", None, {"grid": (1, 65536)}, "sides of a grid"),
        ("bounded", None, {"grid": (1.5,)}, "one to three integers"),
        ("bounded", None, {"block": (1, 1, 1, 1)}, "one to three integers"),
        ("bounded", None, {"block": (64, 32)}, "at most 1,024 threads"),
        ("bounded", None, {"block": 256}, "allow 128 threads"),
        ("bounded", None, {"shared_mem": -1}, "number of bytes"),
        ("bounded", None, {"grid": 3, "cluster": 2}, "whole number of clusters"),
        ("bounded", None, {"grid": (8, 4), "cluster": (8, 4)}, "at most 16 blocks"),
        ("clustered", None, {"grid": 3}, "whole number of clusters"),
        ("clustered", None, {"grid": 4, "cluster": 4}, r"declares clusters of \(2, 1, 1\)"),
        ("bounded", "sm_80", {"grid": 2, "cluster": 2}, "need sm_90"),
        ("with_static", None, {"args": (X,), "shared_mem": 231_425}, "232,449 bytes .* at most 232,448"),
        ("with_static", "sm_86", {"args": (X,), "shared_mem": 101_000}, "on sm_86 has at most 101,376"),
        ("hungry", None, {"args": (X,), "block": 1024}, "registers a thread, so a block has at most 512"),
    ],
)
def test_launches_that_cannot_fit_are_refused(name, arch, launch, words):
    kernel = wb.Kernel(SOURCE.replace("__cluster_dims__(2, 1, 1)", "") if arch else SOURCE, name, arch)
    with pytest.raises(wb.LaunchError, match=words):
        kernel.prepare(**{"grid": 1, "block": 32, "args": (), **launch})
