"""Triton's and Gluon's tutorials, from triton-lang/triton at the commit that made its version 3.6.0 (004d7f5f5)."""

from tools.sweep.case import Case

TUTORIALS = "triton/python/tutorials"
_TESTS = "-m pytest -q -x -p no:cacheprovider"


def _tutorial(name: str, file: str, *sizes: tuple[str, str], words: str = "{file}", **rest: object) -> Case:
    return Case(f"triton/{name}", TUTORIALS, words.format(file=file), sizes={file: sizes}, **{"seconds": 3600, **rest})


def _gluon(name: str, file: str, *sizes: tuple[str, str], **rest: object) -> Case:
    """A Gluon tutorial checks its results in its own tests. Its `__main__` only times."""
    folder = f"{TUTORIALS}/gluon"
    return Case(f"gluon/{name}", folder, f"{_TESTS} {file}", r"\d+ passed", {file: sizes}, seconds=3600, **rest)


_SAME = r"maximum difference between torch and triton is 0\.0\n"
_ROWS = (r"\(1000, 2000\)", "(100, 520)")
_GEMM = (r"\(2000, 1000, 2000\)", "(272, 264, 400)")
CASES = [
    _tutorial("vector-add", "01-vector-add.py", passed=_SAME),
    _tutorial("softmax", "02-fused-softmax.py", ("1823", "183")),
    _tutorial("matmul", "03-matrix-multiplication.py", (r"\(512, 512\)", "(272, 272)"), passed=r"(?s)✅.*✅"),
    _tutorial("dropout", "04-low-memory-dropout.py", passed="seed = 512"),
    # Every thread loads `Count`, and one of them sets it with no barrier between. A late warp then adds the buffer's
    # old contents, which are zeros here. With more rows, torch's own fp16 sums on a CPU miss the tutorial's tolerance.
    _tutorial("layer-norm", "05-layer-norm.py", ("1151, 8192", "40, 1000"), real=["race:05-layer-norm.py:182"]),
    _tutorial(
        "attention",
        "06-fused-attention.py",
        (r'"Z", \[1, 4\]', '"Z", [1]'),
        (r'"H", \[2, 48\]', '"H", [2]'),
        (r'"N_CTX", \[128, 1024, .*\]', '"N_CTX", [256]'),
        words=f"{_TESTS} {{file}}",
        passed=r"\d+ passed",
    ),
    _tutorial("libdevice", "07-extern-functions.py", passed=r"(?s)(difference [^\n]* is [\d.]+e-07.*){2}"),
    _tutorial("grouped-gemm", "08-grouped-gemm.py", (r"\[1024, 512, 256, 128\]", "[256, 256]")),
    _tutorial(
        "persistent-matmul",
        "09-persistent-matmul.py",
        (r"\b8192\b", "256"),
        (r"reps=10000", "reps=1"),
        (r"validate\(32, 32, 32, dtype\)", "pass"),
        words="{file} -K 256",
        passed=r"(?s)\A[^❌]*Descriptor Persistent \(warp_specialize=True\): ✅[^❌]*\Z",
    ),
    _tutorial("dependent-launch", "11-programmatic-dependent-launch.py", passed="add: ✅"),
    _gluon("intro", "01-intro.py"),
    _gluon("layouts", "02-layouts.py", (r"\(100, 2000\), \(1000, 200\)", "(100, 300), (300, 200)")),
    _gluon("async-copy", "03-async-copy.py", _ROWS, (r"\(4000, 120\)", "(200, 120)")),
    _gluon("tma", "04-tma.py", _ROWS, (r"\(4000, 120\)", "(200, 120)")),
    _gluon("wgmma", "05-wgmma.py", _GEMM),
    _gluon("persistence", "07-persistence.py", _GEMM),
    _gluon("warp-specialization", "08-warp-specialization.py", _ROWS, (r"\(4000, 120\)", "(200, 120)")),
]
