"""The families of triton_kernels.py."""

import torch
import triton
from torch import Tensor
from torch.nn import functional
from triton.tools.tensor_descriptor import TensorDescriptor

from ..calls import triton_call
from ..families import Array, Families, Function, Launch, output, product, table
from . import triton_kernels as kernels

FAMILIES = Families("triton")
HALF = torch.float16


@FAMILIES.add(table("n", 1 << 25, 1 << 19, 1 << 22, 256), product(block=(128, 512, 2048, 8192), warps=(1, 4, 8)))
def triton_swiglu(n: int, block: int, warps: int) -> Launch:
    arrays = [Array((n,), HALF), Array((n,), HALF), output(n, dtype=HALF)]
    function = triton_call(kernels.swiglu, (n // block,), block, warps=warps)
    return Launch(function, arrays, lambda gate, up, _: functional.silu(gate.float()) * up, 5 * n)


@FAMILIES.add(
    table("rows columns", (8192, 2048), (1024, 256), (16384, 781), (4, 50)),
    product(each=(1, 2, 4), warps=(1, 2, 8, 32)),
)
def triton_softmax(rows: int, columns: int, each: int, warps: int) -> Launch:
    function = triton_call(
        kernels.softmax, (rows // each,), columns, each, triton.next_power_of_2(columns), warps=warps
    )
    arrays = [Array((rows, columns)), output(rows, columns)]
    return Launch(function, arrays, lambda x, _: x.softmax(1), 5 * rows * columns)


@FAMILIES.add(
    table("rows columns", (8192, 4096), (64, 8192), (2048, 16384), (2, 256)),
    product(block=(128, 512, 1024, 4096), warps=(1, 4, 16)),
)
def triton_rms_norm(rows: int, columns: int, block: int, warps: int) -> Launch:
    def reference(x: Tensor, weight: Tensor, _: Tensor) -> Tensor:
        return functional.rms_norm(x.float(), [columns], weight.float())

    arrays = [Array((rows, columns), HALF), Array((columns,), HALF), output(rows, columns, dtype=HALF)]
    return Launch(
        triton_call(kernels.rms_norm, (rows,), columns, block, warps=warps), arrays, reference, 4 * rows * columns
    )


@FAMILIES.add(table("n", 8192, 1024, 4096, 32), product(rows=(8, 32, 128), columns=(16, 64), warps=(2, 8)))
def triton_transpose(n: int, rows: int, columns: int, warps: int) -> Launch:
    function = triton_call(kernels.transpose, (n // columns, n // rows), n, rows, columns, warps=warps)
    return Launch(function, [Array((n, n), HALF), output(n, n, dtype=HALF)], lambda x, _: x.T)


@FAMILIES.add(
    table("rows columns", (4096, 8192), (256, 1024), (16384, 1024), (8, 32)),
    product(high=(4, 64), wide=(8, 32, 128), warps=(2, 8)),
)
def triton_column_sums(rows: int, columns: int, high: int, wide: int, warps: int) -> Launch:
    function = triton_call(kernels.column_sums, (columns // wide,), rows, columns, high, wide, warps=warps)
    return Launch(function, [Array((rows, columns)), output(columns)], lambda x, _: x.sum(0), rows * columns)


@FAMILIES.add(
    table("rows columns", (512, 32768), (32, 4096), (8192, 4096), (2, 256)),
    product(block=(128, 512, 1024, 4096), warps=(1, 4, 16)),
)
def triton_cumsum(rows: int, columns: int, block: int, warps: int) -> Launch:
    function = triton_call(kernels.cumsum, (rows,), columns, block, warps=warps)
    return Launch(function, [Array((rows, columns)), output(rows, columns)], lambda x, _: x.cumsum(1), rows * columns)


@FAMILIES.add(table("n", 1 << 25, 1 << 19, 1 << 27, 8192), product(block=(128, 512, 1024, 4096), warps=(1, 4, 8)))
def triton_dropout(n: int, block: int, warps: int) -> Launch:
    """torch cannot draw the same numbers, so the check is only that about half of the results are doubled."""
    function, arrays = (
        triton_call(kernels.dropout, (n // block,), block, warps=warps),
        [Array((n,), HALF), output(n, dtype=HALF)],
    )
    return Launch(function, arrays, lambda x, _: 2 * x, 40 * n, "int32", outliers=0.52)


def _product(function: Function, m: int, n: int, k: int) -> Launch:
    arrays = [Array((m, k), HALF), Array((n, k), HALF), output(m, n, dtype=HALF)]
    return Launch(function, arrays, lambda a, b, _: a.float() @ b.float().T, 2 * m * n * k, "tensor_16")


_PRODUCTS = table("m n k", (4096, 4096, 4096), (1024, 1024, 1024), (128, 8192, 8192), (8192, 8192, 1024), (64, 64, 128))


@FAMILIES.add(
    _PRODUCTS,
    table(
        "tile warps stages band",
        *(([64, 64, 32], 4, 3, 8), ([32, 32, 32], 2, 3, 8), ([64, 128, 64], 4, 4, 8), ([128, 128, 32], 4, 4, 8)),
        *(([128, 128, 64], 4, stages, 8) for stages in (1, 2, 3)),
        *(([128, 128, 64], 8, 4, 8), ([128, 256, 64], 8, 4, 1)),
        *(([128, 256, 64], 8, stages, 8) for stages in (2, 3, 4)),
    ),
)
def triton_matmul(m: int, n: int, k: int, tile: list[int], warps: int, stages: int, band: int) -> Launch:
    grid = (m // tile[0] * (n // tile[1]),)
    return _product(triton_call(kernels.matmul, grid, m, n, k, *tile, band, warps=warps, stages=stages), m, n, k)


@FAMILIES.add(
    _PRODUCTS,
    table(
        "tile warps stages programs",
        *(([64, 64, 64], 4, 3, programs) for programs in (132, 396)),
        *(([128, 128, 64], 4, stages, programs) for stages in (2, 3) for programs in (132, 264)),
        *(([64, 256, 64], 4, 4, 132), ([128, 128, 64], 8, 5, 132), ([128, 128, 128], 8, 3, 132)),
        *(([128, 256, 64], 8, stages, 132) for stages in (2, 3)),
    ),
)
def triton_matmul_tma(m: int, n: int, k: int, tile: list[int], warps: int, stages: int, programs: int) -> Launch:
    (rows, columns, depth), tiles = tile, m // tile[0] * (n // tile[1])
    launch = triton_call(
        kernels.matmul_tma, (min(programs, tiles),), tiles, n // columns, k, *tile, warps=warps, stages=stages
    )

    def function(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        launch(*map(TensorDescriptor.from_tensor, (a, b, c), ([rows, depth], [columns, depth], [rows, columns])))
        return c

    return _product(function, m, n, k)


@FAMILIES.add(
    table("heads length dim", (64, 2048, 128), (12, 512, 64), (64, 4096, 64), (1, 64, 64)),
    [
        *product(queries=(64,), warps=(4,), keys=(32, 64, 128), stages=(1, 3)),
        *product(queries=(128,), warps=(8,), keys=(32, 64, 128), stages=(2, 3)),
    ],
)
def triton_attention(heads: int, length: int, dim: int, queries: int, keys: int, warps: int, stages: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    shape, grid = (heads, length, dim), (length // queries, heads)
    function = triton_call(kernels.attention, grid, length, dim, queries, keys, warps=warps, stages=stages)
    arrays = [*[Array(shape, HALF)] * 3, output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 4 * heads * length * length * dim, "tensor_16", tolerance=0.02)


@FAMILIES.add(
    table("rows columns", (1500, 30001), (40, 100_003), (30000, 999), (3, 70)),
    table("block warps", (128, 1), (1024, 1), (1024, 4), (1024, 16), (8192, 4), (8192, 16)),
)
def triton_argmax(rows: int, columns: int, block: int, warps: int) -> Launch:
    function = triton_call(kernels.argmax, (rows,), columns, block, warps=warps)
    arrays = [Array((rows, columns), HALF), output(rows, dtype=torch.int32)]
    return Launch(function, arrays, lambda x, _: x.argmax(1), rows * columns)


@FAMILIES.add(
    table("batch length width", (32, 128, 4096), (4, 128, 1024), (1, 4, 64)),
    product(block=(64, 256, 1024), warps=(1, 4)),
)
def triton_smooth(batch: int, length: int, width: int, block: int, warps: int) -> Launch:
    def reference(x: Tensor, gates: Tensor, _: Tensor) -> Tensor:
        means = [torch.zeros_like(x[:, 0]).float()]
        for value, gate in zip(x.float().unbind(1), gates.float().sigmoid().unbind(1), strict=True):
            means.append(means[-1].lerp(value, gate))
        return torch.stack(means[1:], 1)

    shape = batch, length, width
    function = triton_call(kernels.smooth, (width // block, batch), length, width, block, warps=warps)
    return Launch(
        function, [*[Array(shape, HALF)] * 2, output(*shape, dtype=HALF)], reference, 8 * batch * length * width
    )


@FAMILIES.add(
    table("n k", (256, 65536), (512, 8192), (32, 64)),
    table(
        "side depth split",
        (32, 64, 4),
        (32, 64, 32),
        (64, 32, 8),
        (64, 32, 64),
        (64, 128, 16),
        (128, 32, 32),
        (128, 64, 128),
    ),
)
def triton_gram(n: int, k: int, side: int, depth: int, split: int) -> Launch:
    function = triton_call(kernels.gram, (n // side, n // side, split), n, k, side, depth, warps=4)
    arrays = [*[Array((k, n), HALF)] * 2, Array((n, n), fill=range(1))]
    return Launch(function, arrays, lambda x, y, _: x.float().T @ y.float(), 2 * n * n * k, "tensor_16")
