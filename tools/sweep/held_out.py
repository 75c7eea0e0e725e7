"""The 30 programs that choose.py picks. Their sizes and patterns were set by reading them, before any had run.

Two commands lacked an include folder that their CMake files give, which is now there.
"""

from tools.sweep.case import Case
from tools.sweep.programs import Sizes, cutlass, sample

_GROUP = "held-out"
_BASICS, _CONCEPTS, _SPEED = "0_Introduction", "2_Concepts_and_Techniques", "6_Performance"


def _sample(path: str, more: str = "", passed: str = "", sizes: Sizes | None = None, *real: str) -> Case:
    return sample(_GROUP, path, f"{path.rpartition('/')[2]}.cu {more}", passed, sizes, *real)


def _post(name: str, folder: str, command: str, passed: str, sizes: Sizes | None = None, *real: str) -> Case:
    return Case(f"{_GROUP}/{name}", f"code-samples/posts/{folder}", command, passed, sizes or {}, real, 300)


def _thrust(name: str, passed: str) -> Case:
    return Case(f"{_GROUP}/{name}", "cccl/thrust/examples", f"{name}.cu", passed, seconds=300)


def _llm(name: str, *edits: tuple[str, str]) -> Case:
    sizes = [(r"\bB = 8;", "B = 2;"), (r"\bT = 1024;", "T = 32;"), (r"repeat_times = \d+", "repeat_times = 1"), *edits]
    command = f"nvcc -O3 --use_fast_math -lcublas -lcublasLt -std=c++17 {name}.cu"
    return Case(f"{_GROUP}/{name}", "llm.c/dev/cuda", command, "All results match", {f"{name}.cu": sizes}, seconds=300)


CASES = [
    sample(
        *(_GROUP, f"{_CONCEPTS}/interval", "-I. interval.cu"),
        sizes={"interval.h": [(r"NUM_RUNS \(100\)", "NUM_RUNS (1)"), (r"(GRID_SIZE +=) \d+", r"\1 2")]},
    ),
    _sample(f"{_BASICS}/simpleVoteIntrinsics"),
    sample(_GROUP, f"{_CONCEPTS}/MC_EstimatePiP", "-Iinc src/main.cpp src/piestimator.cu src/test.cpp"),
    _sample(
        *("5_Domain_Specific/BlackScholes", "BlackScholes_gold.cpp", "Test passed"),
        {"BlackScholes.cu": [("= 4000000", "= 40000")]},
    ),
    _sample(f"{_BASICS}/clock"),
    sample(
        *(_GROUP, f"{_BASICS}/UnifiedMemoryStreams", "nvcc -Xcompiler -fopenmp -lcublas UnifiedMemoryStreams.cu"),
        "All Done",
    ),
    _sample(f"{_BASICS}/simpleMultiCopy", sizes={"simpleMultiCopy.cu": [("1 << 22", "1 << 14")]}),
    _sample(
        *(f"{_SPEED}/LargeKernelParameter", "", "Test passed"),
        {"LargeKernelParameter.cu": [(r"(TEST_ITERATIONS +)\(1000\)", r"\1(2)")]},
    ),
    _sample(f"{_BASICS}/simpleAssert", "", "returned OK", None, "trap:simpleAssert.cu:64"),  # Its very purpose.
    _sample(f"{_CONCEPTS}/streamOrderedAllocation", sizes={"streamOrderedAllocation.cu": [("1048576", "16384")]}),
    sample(
        *(_GROUP, f"{_CONCEPTS}/eigenvalues"),
        "main.cu bisect_large.cu bisect_small.cu bisect_util.cu gerschgorin.cpp matlab.cpp -iters-timing=1",
    ),
    _sample(
        *("3_CUDA_Features/dmmaTensorCoreGemm", "", r"number_of_matches = (\d+) out of = \1"),
        {"dmmaTensorCoreGemm.cu": [("_TILES 1024", "_TILES 16"), ("define CPU_DEBUG 0", "define CPU_DEBUG 1")]},
    ),
    _sample(f"{_SPEED}/alignedTypes", "", "Test passed", {"alignedTypes.cu": [("50000000", "50000")]}),
    _sample(f"{_CONCEPTS}/reductionMultiBlockCG", "--n=65536"),
    cutlass(
        *(_GROUP, "13_two_tensor_op_fusion", "fused_two_gemms_f16_sm80_rf", "sm_80 -I.", "", r"(?s)Pass\n.*Pass\n"),
        {"fused_two_gemms_f16_sm80_rf.cu": [(r"128\*640", "128")], "b2b_gemm_run.h": [("runs = 100", "runs = 1")]},
        "uninitialized:gemm_complex.h:170",  # Its reference multiplies a matrix that it never wrote by a beta of 0.
    ),
    cutlass(
        *(_GROUP, "12_gemm_bias_relu", "gemm_bias_relu", "sm_80", "", "Passed"),
        {"gemm_bias_relu.cu": [(r"(length_[mnk]) = \d+", r"\1 = 256")]},
    ),
    cutlass(_GROUP, "35_gemm_softmax", "gemm_softmax", "sm_80", "--iterations=1", "Passed"),
    cutlass(_GROUP, "32_basic_trmm", "basic_trmm", "sm_80", "", "Passed"),
    cutlass(_GROUP, "cute/tutorial", "tiled_copy", "sm_80", "", "Success"),
    _post("gups", "gups", "gups.cu -n 14", "Found 0 errors"),
    _post("dataElem", "unified-memory", "dataElem.cu", "On host: name=dello, value=11"),
    _post(
        *("reduction_with_shfl", "parallel_reduction_with_shfl", "nvcc -O3 main.cu -arch=sm_35 -- 10000 1"),
        r"(?s)\A(?!.*INCORRECT).*device_reduce_cub",
        {"main.cu": [(r"MIN_SIZE=4\*1024\*1024", "MIN_SIZE=1024")]},
    ),
    _post("printf-alternative", "printf-alternative", "main.cu", "ERROR! code: 2"),
    _post("dataElem_um", "unified-memory", "dataElem_um.cu", "On host: name=dello, value=11"),
    _thrust("repeated_range", "repeated x3: 10 10 10 20 20 20 30 30 30 40 40 40"),
    _thrust("basic_vector", r"D\[1\] = 88"),
    _thrust("summary_statistics", r"Mean +: 10\n"),
    _llm("gelu_backward"),
    _llm("matmul_backward", (r"\bC = 768;", "C = 64;"), (r"768 \* 4;", "256;")),
    _llm("classifier_fused", ("50257", "1003")),
]
