"""cuBLAS's plain GEMM and GEMV calls, which programs check their kernels against. NumPy computes them, in float64."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from workbench import sim
from workbench.frontends.programs.calls import copies
from workbench.frontends.programs.calls.copies import Rows
from workbench.frontends.programs.calls.table import Int, call, plain_name, signed
from workbench.frontends.programs.errors import Code, Lacking, Refused
from workbench.frontends.programs.heap import Block
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Accesses, Work

INVALID_VALUE = 7
_STATUSES = {0: "SUCCESS", 1: "NOT_INITIALIZED", 3: "ALLOC_FAILED", 7: "INVALID_VALUE", 15: "NOT_SUPPORTED"}
#: By cudaDataType, by the letter in a call's name, and for alpha and beta by cublasComputeType_t.
_TYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 4: "c8", 5: "c16", 10: "i4", 14: np.dtype(ml_dtypes.bfloat16).name}
_LETTERS = {"S": 0, "D": 1, "H": 2, "C": 4, "Z": 5}
_COMPUTED = {64: 2, 65: 2, 68: 0, 69: 0, 70: 1, 71: 1, 72: 10, 73: 10, 74: 0, 75: 0, 77: 0, 78: 0}


@dataclass
class Handle:
    stream: int = 0
    math_mode: int = 0
    pointer_mode: int = 0


@dataclass(frozen=True)
class _Matrix:
    """Column-major."""

    name: str
    pointer: int
    dtype: np.dtype
    leading: int
    stride: int
    rows: int
    columns: int

    def of_batch(self, cuda: Session, number: int, through_table: bool) -> Rows:
        size = self.dtype.itemsize
        start = self.pointer + number * self.stride * size
        if through_table:
            start = int(_on_device(cuda, Rows(self.pointer + 8 * number, 8), self.name, "reads")[1].view("u8")[0, 0])
        return Rows(start, self.rows * size, self.columns, self.leading * size)


def _on_device(cuda: Session, rows: Rows, name: str, verb: str) -> tuple[Block, np.ndarray]:
    if found := rows.find(cuda, f"{verb} {name},"):
        return found
    raise Refused(Code.INVALID_VALUE, f"is given {name} in the host's memory.", cure="Pass a device pointer.")


def _parameters(name: str) -> list[str]:
    """Each of the GEMM calls has the same parameters, and as many more as its name says."""
    typed, strided = name.endswith("Ex"), "Strided" in name
    names = ["handle", "transa", "transb", "m", "n", "k", "alpha"]
    for matrix in "ABC":
        names += ["beta"] * (matrix == "C") + [matrix, *[f"type{matrix}"] * typed, f"ld{matrix}"]
        names += [f"stride{matrix}"] * strided
    return names + ["batches"] * ("Batched" in name) + ["compute"] * name.startswith("cublasGemm")


@call(
    *(f"cublas{letter}gemm{form}" for letter in _LETTERS for form in ("", "Batched", "StridedBatched")),
    *("cublasGemmBatchedEx", "cublasGemmStridedBatchedEx", "cublasSgemmEx"),
)
def cublasGemmEx(cuda: Session) -> None:
    """C = alpha op(A) op(B) + beta C."""
    given = {}
    for parameter, word in zip(_parameters(plain_name(cuda.call.name)), cuda.call.words, strict=False):
        given[parameter] = signed(word, 64 if re.fullmatch(r"handle|alpha|beta|[ABC]|stride.", parameter) else 32)
    _multiply(cuda, given)


@call("cublasDgemv")
def cublasSgemv(
    cuda: Session, handle: int, trans: Int, m: Int, n: Int, alpha: int, a: int, lda: Int, x: int, incx: Int,
    beta: int, y: int, incy: Int,
) -> None:  # fmt: skip
    """y = alpha op(A) x + beta y. Transposed, that is a GEMM whose first matrix and result have one row."""
    if min(incx, incy) < 0:
        raise Lacking(" with a negative increment")
    sides = {"m": 1, "n": n if trans else m, "k": m if trans else n, "transa": 0, "transb": int(not trans)}
    matrices = {"A": x, "ldA": incx, "B": a, "ldB": lda, "C": y, "ldC": incy}
    _multiply(cuda, {"handle": handle, "alpha": alpha, "beta": beta} | sides | matrices)


def _multiply(cuda: Session, given: dict[str, int]) -> None:
    name, frames = plain_name(cuda.call.name), cuda.call.frames
    handle, own = cuda.get(given["handle"], Handle), _LETTERS.get(name[6], 0)
    m, n, k = given["m"], given["n"], given["k"]

    def matrix(letter: str, rows: int, columns: int, transposed: int) -> _Matrix:
        if (kind := given.get(f"type{letter}", own)) not in _TYPES:
            raise Lacking(f" with the cudaDataType {kind}")
        rows, columns = (columns, rows) if transposed else (rows, columns)
        if min(rows, columns) < 0 or (leading := given[f"ld{letter}"]) < max(rows, 1):
            text = f"is given {letter} with {rows} rows and {columns} columns, and ld = {given[f'ld{letter}']}."
            raise Refused(Code.INVALID_VALUE, text, cure="cuBLAS is column-major: ld is at least the rows as stored.")
        stride = given.get(f"stride{letter}", 0)
        return _Matrix(letter, given[letter], np.dtype(_TYPES[kind]), leading, stride, rows, columns)

    a, b, c = matrix("A", m, k, given["transa"]), matrix("B", k, n, given["transb"]), matrix("C", m, n, 0)
    compute = given.get("compute", own)
    scale = np.dtype(_TYPES[_COMPUTED.get(compute, compute)])
    scale = np.result_type(scale, np.complex64) if c.dtype.kind == "c" else scale
    exact = np.complex128 if c.dtype.kind == "c" else np.float64

    def scalar(which: str) -> np.ndarray:
        rows = Rows(given[which], scale.itemsize)
        found = _on_device(cuda, rows, which, "reads") if handle.pointer_mode else rows.find(cuda, "reads")
        if found and found[0].kind == "device" and not handle.pointer_mode:
            raise Refused(Code.INVALID_VALUE, f"is given {which} in device memory.", cure="Pass a host pointer.")
        return (found[1] if found else rows.fetch(cuda)).view(scale)

    scalars = scalar("alpha"), scalar("beta")  # On the device, these are views, which are read when the work is done.

    def do() -> Accesses:
        accesses: Accesses = []

        def values(which: _Matrix, batch: int, verb: str) -> np.ndarray:
            rows = which.of_batch(cuda, batch, "Batched" in name and "Strided" not in name)
            block, data = _on_device(cuda, rows, which.name, verb)
            accesses.append(rows.touched(block, verb))
            if verb == "reads" and (unwritten := sim.host.unwritten(data)).any():
                text = f"{name} reads {which.name} from {block.name}. Nothing wrote {unwritten.sum():,} of those bytes."
                cuda.report("uninitialized", text, "Write them first. With beta = 0, C is not read.", frames)
            return data.view(which.dtype).T

        def operand(which: _Matrix, batch: int, op: int) -> np.ndarray:
            wide = values(which, batch, "reads").astype(exact)
            return (wide, wide.T, wide.T.conj())[op]

        alpha, beta = (each.astype(exact).item() for each in scalars)
        for batch in range(given.get("batches", 1) if m and n else 0):
            result = np.zeros((m, n), exact)
            if alpha and k:
                result += alpha * (operand(a, batch, given["transa"]) @ operand(b, batch, given["transb"]))
            if beta:
                result += beta * operand(c, batch, 0)
            out = values(c, batch, "writes")
            out[...] = result.astype(c.dtype)
            sim.host.mark_written(out)
        return accesses

    if not {given["transa"], given["transb"]} <= {0, 1, 2}:
        raise Refused(Code.INVALID_VALUE)
    cuda.remark(f"{name} was not cuBLAS's: NumPy computed it in float64, and rounded once. Its last bits may differ.")
    with np.errstate(all="ignore"):
        cuda.submit(cuda.stream(handle.stream), Work(name, frames, do))


@call("cublasLtCreate")
def cublasCreate(cuda: Session, out: int) -> None:
    cuda.give(out, "Q", cuda.keep(Handle()))


@call("cublasLtDestroy")
def cublasDestroy(cuda: Session, handle: int) -> None:
    cuda.get(handle, Handle, destroy=True)
    cuda.pending.forget(cuda.pending)


@call()
def cublasSetStream(cuda: Session, handle: int, stream: int) -> None:
    cuda.get(handle, Handle).stream = stream


@call()
def cublasGetStream(cuda: Session, handle: int, out: int) -> None:
    cuda.give(out, "Q", cuda.get(handle, Handle).stream)


@call()
def cublasSetMathMode(cuda: Session, handle: int, mode: Int) -> None:
    cuda.get(handle, Handle).math_mode = mode


@call()
def cublasGetMathMode(cuda: Session, handle: int, out: int) -> None:
    cuda.give(out, "i", cuda.get(handle, Handle).math_mode)


@call()
def cublasSetPointerMode(cuda: Session, handle: int, mode: Int) -> None:
    cuda.get(handle, Handle).pointer_mode = mode


@call()
def cublasSetWorkspace(cuda: Session, handle: int) -> None:
    cuda.get(handle, Handle)


@call("cublasGetMatrix")
def cublasSetMatrix(
    cuda: Session, rows: Int, columns: Int, size: Int, source: int, leading: Int, to: int, to_leading: Int
) -> None:
    if min(rows, columns) < 0 or min(size, leading, to_leading) <= 0:
        raise Refused(Code.INVALID_VALUE)
    sides = Rows(to, rows * size, columns, to_leading * size), Rows(source, rows * size, columns, leading * size)
    copies.copy(cuda, *sides, copies.DEFAULT, None)


@call("cublasGetVector")
def cublasSetVector(cuda: Session, count: Int, size: Int, source: int, step: Int, to: int, to_step: Int) -> None:
    cublasSetMatrix(cuda, 1, count, size, source, step, to, to_step)


@call("cublasGetStatusString")
def cublasGetStatusName(cuda: Session, status: Int) -> int:
    return cuda.process.text(f"CUBLAS_STATUS_{_STATUSES.get(status, status)}")
