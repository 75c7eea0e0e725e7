"""Scripts and test suites that were written for a GPU: CuPy's examples, and some of Liger Kernel's own tests."""

from tools.sweep.case import Case

_LIGER = "-m pytest -q -p no:cacheprovider -o addopts= -o pythonpath='src .' test/transformers"
CASES = [
    Case("cupy/sgemm", "cupy/examples/gemm", "sgemm.py --m 100 --n 90 --k 40"),
    *(
        Case(f"cupy/{name}", "cupy/examples/custom_struct", f"{name}.py", passed="matches expected")
        for name in ("builtin_vectors", "complex_struct", "packed_matrix")
    ),
    Case("liger/softmax", "Liger-Kernel", f"{_LIGER}/test_softmax.py", passed=r"\d+ passed"),
]
