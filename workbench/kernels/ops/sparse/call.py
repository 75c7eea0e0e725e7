"""`wb.prune` and `wb.compress`."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast, overload

import numpy as np

from workbench import formats, runtime
from workbench.formats import sparsity
from workbench.kernels.build import Constants, bits_type, build, ceil_div
from workbench.kernels.ops.quantize.any_array import like
from workbench.kernels.ops.quantize.tensor import Quantized
from workbench.kernels.ops.sparse import metadata
from workbench.kernels.ops.sparse.tensor import SCALED_KINDS, Sparse, sparse_format
from workbench.kernels.plans import FLOAT_TYPES, HALF_TYPES, Plan, check_sides, check_type, described
from workbench.runtime import ArrayInfo, describe
from workbench.runtime.arrays import kind_of
from workbench.runtime.arrays.autograd import refuse_gradients
from workbench.runtime.arrays.types import Array, ArrayT

SOURCE = Path(__file__).with_name("compress.cu")
_THREADS = 256

Compressed = tuple[ArrayT | None, ArrayT | None, int, int]
"""The values, the metadata, how many groups have too many non-zeros, and the flat index of the first."""


class SparsityError(ValueError):
    """A matrix is not 2:4 sparse. The first group with too many non-zeros starts at `.row`, `.column`."""

    row: int
    column: int


@overload
def prune(w: ArrayT, pairs: bool = False) -> ArrayT: ...
@overload
def prune(w: Sequence[Sequence[float]], pairs: bool = False) -> np.ndarray: ...
def prune(w: Array | Sequence[Sequence[float]], pairs: bool = False) -> Array:
    """A copy of the matrix `w` in which only the two largest magnitudes of each four along a row are left.

    Of equals the earlier stays, and a NaN counts as the largest. With `pairs`, two of each four pairs of neighbours
    stay, by the sum of their squares: 4-bit formats need that. The result is of the kind of `w`, on its device.
    """
    if isinstance(w, Quantized | Sparse):
        raise TypeError("`w` must be an array of floats. Prune first, then quantise, then compress.")
    w = cast(Array, w) if kind_of(w) else np.asarray(w, np.float64)
    info = _matrix(w)
    check_type("`w`", info.dtype, (*FLOAT_TYPES, "float64"))
    if info.device is None or pairs or not info.size:
        return like(sparsity.prune(runtime.to_host(w), bool(pairs)), w)
    return prune_by_kernel(w)


def compress(w: ArrayT | Quantized[ArrayT] | Sparse[ArrayT]) -> Sparse[ArrayT]:
    """The stored half of a 2:4 sparse matrix, and its metadata, for `kernels.linear(x, wb.compress(w))`.

    `w` is N x K, in bf16 or f16. For SM120 it may be `wb.quantize`d to "mxfp8", "mxfp8_e5m2" or "mxfp4" with
    `block=64`, or to "nvfp4" with `block=32`. Nothing is dropped: if some four along a row have more than two
    non-zeros, a `SparsityError` names them. To find that out, the call waits for the GPU.
    """
    if isinstance(w, Sparse):
        return w
    format, data = (_checked_format(w), w.data) if isinstance(w, Quantized) else (None, w)
    info = _matrix(data)
    if not format and info.dtype.name not in HALF_TYPES:
        raise TypeError(f"`w` must be bfloat16, float16 or a result of `wb.quantize`, not {info.dtype}.")
    pairs = bool(format and format.element.bits == 4)
    on_host = info.device is None or not info.size
    values, words, faults, first = (compress_on_host if on_host else compress_by_kernel)(data, pairs)
    if faults:
        raise _refusal(w, faults, *divmod(first, info.shape[1]), pairs)
    assert values is not None and words is not None
    if isinstance(w, Quantized):
        return Sparse((w.shape[0], w.shape[1]), values, words, format, w.scales, w.tensor_scale)
    return Sparse((info.shape[0], info.shape[1]), values, words)


def compress_on_host(data: ArrayT, pairs: bool = False) -> Compressed[ArrayT]:
    matrix = runtime.to_host(data)
    whole = sparsity.groups(matrix, metadata.DEPTH)
    whole = whole.reshape(len(matrix), whole.shape[1] * metadata.DEPTH)
    nonzero = (whole & 0x77 if pairs else sparsity.magnitudes(whole)) != 0
    codes = sparsity.CODE_OF_PATTERN[sparsity.pattern(nonzero)]
    if faults := int(np.count_nonzero(codes == 0)):
        row, group = divmod(int(codes.argmin()), codes.shape[1])
        return None, None, faults, row * matrix.shape[1] + 4 * group
    return like(sparsity.gather(whole, codes), data), like(metadata.pack(codes, matrix.itemsize), data), 0, 0


def compress_by_kernel(data: ArrayT, pairs: bool = False) -> Compressed[ArrayT]:
    arrays = [data, like(np.zeros(2, np.int64), data)]
    plan = Plan(*described(arrays))
    shape = metadata.shape_for(*plan.input(0).shape)
    values = plan.allocate((plan.input(0).shape[0], 32 * shape[1]), plan.input(0).dtype)
    _add(plan, "compress", 32 * shape[0] * shape[1], (values, plan.allocate(shape, np.int32), plan.input(1)), pairs)
    plan.run(arrays)
    faults, complement = runtime.to_host(arrays[1]).tolist()
    return arrays[2], arrays[3], faults, ~complement


def prune_by_kernel(w: ArrayT) -> ArrayT:
    plan = Plan(*described([w]))
    rows, k = plan.input(0).shape
    pruned = plan.allocate((rows, k), plan.input(0).dtype)
    _add(plan, "prune", rows * ceil_div(k, 4), (pruned,))
    plan.returns(pruned)
    return plan.run([w])


def _add(plan: Plan, name: str, threads: int, results: tuple[ArrayInfo, ...], pairs: bool = False) -> None:
    matrix = plan.input(0)
    constants: Constants = {"Bits": bits_type(matrix.dtype), "PAIRS": pairs, "THREADS": _THREADS}
    kernel = build(SOURCE, name, constants, plan.chip.target, name)
    plan.add(kernel, ceil_div(threads, _THREADS), _THREADS, (matrix, *matrix.strides, *matrix.shape, *results))


def _matrix(w: Array) -> ArrayInfo:
    refuse_gradients("Pruning or compressing", w)
    info = describe(w)
    if info.ndim != 2:
        raise ValueError(f"`w` must be a matrix, N x K, but it has {info.ndim} {'axis' if info.ndim == 1 else 'axes'}.")
    check_sides("w", info)
    return info


def _checked_format(w: Quantized) -> formats.Format:
    name = w.format.name
    if name not in SCALED_KINDS:
        raise TypeError(f"The formats that can be sparse are {', '.join(SCALED_KINDS)}, not {w.format}.")
    if w.format != sparse_format(name):
        block = sparse_format(name).block[1]
        raise ValueError(
            f"A sparse instruction has one scale for each {block} values of {name}, in both operands: "
            f"quantise them with `block={block}`."
        )
    return w.format


def _refusal(w: Array | Quantized, faults: int, row: int, element: int, pairs: bool) -> SparsityError:
    width = 8 if pairs else 4
    column = element * width // 4
    end = min(column + width, (w if isinstance(w, Quantized) else describe(w)).shape[1])
    line = w[row : row + 1].dequantize() if isinstance(w, Quantized) else w
    shown = runtime.to_host(line)[0 if isinstance(w, Quantized) else row, column:end].astype(np.float64)
    what, cure = ("pairs", "wb.prune(w, pairs=True)") if pairs else ("elements", "wb.prune(w)")
    others = f" {faults - 1:,} more {'group has' if faults == 2 else 'groups have'} too many." if faults > 1 else ""
    error = SparsityError(
        f"`w` is not 2:4 sparse: w[{row}, {column}:{end}] is [{', '.join(f'{value:.3g}' for value in shown)}], and at "
        f"most 2 of these {what} may be non-zero.{others} `{cure}` keeps the largest 2 of each 4."
    )
    error.row, error.column = row, column
    return error
