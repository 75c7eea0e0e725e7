"""Whole CUDA programs. docs/programs.md has the commits of the checkouts, and the rule that chose the held-out ones."""

from collections.abc import Mapping, Sequence

from tools.sweep.case import Case

Sizes = Mapping[str, Sequence[tuple[str, str]]]
_CUTLASS = "nvcc -std=c++17 --expt-relaxed-constexpr -O3 -I{root}/include -I{root}/tools/util/include -I../common"
_KITTENS = (
    "nvcc -std=c++20 -O3 --use_fast_math --expt-extended-lambda --expt-relaxed-constexpr -DNDEBUG -DKITTENS_HOPPER "
    "-arch=sm_90a -I{root}/include -I{root}/prototype -lcuda"
)


def sample(group: str, path: str, command: str, passed: str = "", sizes: Sizes | None = None, *real: str) -> Case:
    """A sample's exit status says whether its own check of the results passed."""
    name, folder = path.rpartition("/")[2], f"cuda-samples/Samples/{path}"
    return Case(f"{group}/{name}", folder, f"-I{{root}}/Common {command}", passed, sizes or {}, real, 300)


def cutlass(
    group: str,
    folder: str,
    file: str,
    arch: str,
    args: str,
    passed: str = "Disposition: Passed",
    sizes: Sizes | None = None,
    *real: str,
) -> Case:
    command = f"{_CUTLASS} -arch={arch} {file}.cu -- {args}"
    return Case(f"{group}/{file}", f"cutlass/examples/{folder}", command, passed, sizes or {}, real, 900)


_CUBE = "--m=256 --n=256 --k=256 --iterations=1"
CASES = [
    cutlass("cutlass", "48_hopper_warp_specialized_gemm", "48_hopper_warp_specialized_gemm", "sm_90a", _CUBE),
    cutlass("cutlass", "79_blackwell_geforce_gemm", "79a_blackwell_geforce_nvfp4_bf16_gemm", "sm_120a", _CUBE),
    cutlass("cutlass", "57_hopper_grouped_gemm", "57_hopper_grouped_gemm", "sm_90a", f"{_CUBE} --groups=3"),
    Case(
        "kittens/bf16_h100",
        "ThunderKittens/kernels/gemm/bf16_h100",
        f"{_KITTENS} bf16_h100_gemm.cu",
        r"err max: +(0|0\.0\d*|0\.125)\n",  # One unit in bfloat16's last place, for sums below 32.
        {"bf16_h100_gemm.cu": [(r"(?m)^    N = 4096", "N = 256"), (r"size_t\(l2_cache_size\) \* 3", "0")]},
    ),
    Case(
        "kittens/level_08",
        "ThunderKittens/kernels/gemm/educational_h100",
        f"{_KITTENS} level_08.cu",
        "Error count: 0",
        {"launch.cu": [("N = 4096", "N = 256")]},
    ),
    Case(
        "worklogs/SGEMM_CUDA",
        "SGEMM_CUDA",
        "nvcc -O3 -std=c++17 -Isrc -lcublas sgemm.cu src/runner.cu -- 10",
        r"size: \(256\)",
        {"sgemm.cu": [(r"256, 512, 1024, 2048, 4096\}", "256}"), ("repeat_times = 50", "repeat_times = 1")]},
    ),
    sample("samples", "0_Introduction/matrixMul", "matrixMul.cu -wA=64 -hA=64 -wB=128 -hB=64", "Result = PASS"),
    sample(
        "samples", "0_Introduction/simpleAtomicIntrinsics", "simpleAtomicIntrinsics.cu simpleAtomicIntrinsics_cpu.cpp"
    ),
    sample(
        *("samples", "0_Introduction/simpleStreams", "simpleStreams.cu", ""),
        {"simpleStreams.cu": [(r"16 \* 1024 \* 1024;", "16 * 1024;")]},
    ),
    sample("samples", "0_Introduction/simpleZeroCopy", "simpleZeroCopy.cu"),
    sample(
        *("samples", "0_Introduction/simpleAWBarrier", "simpleAWBarrier.cu", "Result = PASSED"),
        {"simpleAWBarrier.cu": [("10000000", "10000")]},
    ),
    sample(
        "samples", "2_Concepts_and_Techniques/reduction", "reduction_kernel.cu reduction.cpp -n=65536", "Test passed"
    ),
    sample("samples", "2_Concepts_and_Techniques/radixSortThrust", "radixSortThrust.cu -n=20000 -iterations=1"),
    sample(
        *("samples", "3_CUDA_Features/cudaTensorCoreGemm", "cudaTensorCoreGemm.cu", r"(?s)\A(?!.*mismatch).*Verifying"),
        {"cudaTensorCoreGemm.cu": [(r"(?m)_TILES 256$", "_TILES 16"), ("define CPU_DEBUG 0", "define CPU_DEBUG 1")]},
    ),
    sample(
        *("samples", "3_CUDA_Features/globalToShmemAsyncCopy"),
        *("globalToShmemAsyncCopy.cu -wA=64 -hA=64 -wB=64 -hB=64", "Result = PASS"),
    ),
    sample(
        *("samples", "6_Performance/transpose", "transpose.cu", "Test passed"),
        {"transpose.cu": [(r"(MATRIX_SIZE_[XY]) = 1024", r"\1 = 512")]},
    ),
]
