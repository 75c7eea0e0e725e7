"""Small kernels in the CuTe DSL."""

import cutlass
import cutlass.cute as cute
from cutlass.cute.nvgpu import cpasync, warp
from cutlass.experimental import cuda, primitives


@cute.kernel
def reverse_kernel(x: cute.Tensor, scale: cutlass.Float32, synchronised: cutlass.Constexpr):
    thread, _, _ = cute.arch.thread_idx()
    held = cutlass.memory.SmemAllocator().allocate_tensor(cutlass.Float32, cute.make_layout(64))
    held[thread] = x[thread]  # the write
    if cutlass.const_expr(synchronised):
        cute.arch.sync_threads()
    x[thread] = scale * held[63 - thread]  # the read


@cute.jit
def reverse(x: cute.Tensor, scale: cutlass.Float32, synchronised: cutlass.Constexpr = True):
    reverse_kernel(x, scale, synchronised).launch(grid=(1, 1, 1), block=(64, 1, 1))


@cute.jit
def reverse_at(pointer: cute.Pointer):
    reverse(cute.make_tensor(pointer + 4, cute.make_layout(64)), cutlass.Float32(1))


@cute.kernel
def gemm_kernel(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, mma: cute.TiledMma):
    row, column, _ = cute.arch.block_idx()
    mine = mma.get_slice(cute.arch.thread_idx()[0])
    own_a = mine.partition_A(cute.local_tile(a, (32, 32), (row, 0)))
    own_b = mine.partition_B(cute.local_tile(b, (16, 32), (column, 0)))
    own_c = mine.partition_C(cute.local_tile(c, (32, 16), (row, column)))
    left, right, total = mma.make_fragment_A(own_a), mma.make_fragment_B(own_b), mma.make_fragment_C(own_c)
    left.store(own_a.load())
    right.store(own_b.load())
    total.fill(0.0)
    cute.gemm(mma, total, left, right, total)
    own_c.store(total.load())


@cute.jit
def gemm(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
    """c = a @ b.T, for a K of 32."""
    mma = cute.make_tiled_mma(warp.MmaF16BF16Op(cutlass.Float16, cutlass.Float32, (16, 8, 16)), (2, 2, 1))
    gemm_kernel(a, b, c, mma).launch(grid=(*cute.ceil_div(c.shape, (32, 16)), 1), block=(128, 1, 1))


@cute.kernel
def tile_kernel(
    load: cute.CopyAtom,
    source: cute.Tensor,
    store: cute.CopyAtom,
    target: cute.Tensor,
    first: cute.Tensor,
    layout: cute.ComposedLayout,
    tile: cutlass.Constexpr,
):
    smem = cutlass.memory.SmemAllocator()
    barrier = smem.allocate_array(cutlass.Int64, 1)
    held = smem.allocate_tensor(first.element_type, layout.outer, 1024, swizzle=layout.inner)
    with cute.arch.elect_one():
        cute.arch.mbarrier_init(barrier, 1)
        cute.arch.mbarrier_init_fence()
        cute.arch.mbarrier_arrive_and_expect_tx(barrier, cute.size_in_bytes(first.element_type, layout))
    cute.arch.sync_threads()
    row, column, _ = cute.arch.block_idx()
    one, whole = cute.make_layout(1), cute.group_modes(held, 0, 2)
    source_tile = cute.group_modes(cute.local_tile(source, tile, (row, column)), 0, 2)
    target_tile = cute.group_modes(cute.local_tile(target, tile, (row, column)), 0, 2)
    into, origin = cpasync.tma_partition(load, 0, one, whole, source_tile)
    cute.copy(load, origin, into, tma_bar_ptr=barrier)
    cute.arch.mbarrier_wait(barrier, 0)
    cute.copy(store, *cpasync.tma_partition(store, 0, one, whole, target_tile))
    if row + column + cute.arch.thread_idx()[0] == 0:
        for i in cutlass.range_constexpr(8):
            first[i] = held[i, 0]
    cute.arch.cp_async_bulk_commit_group()
    cute.arch.cp_async_bulk_wait_group(0)


@cute.jit
def copy_by_tma(a: cute.Tensor, b: cute.Tensor, first: cute.Tensor, bits: cutlass.Constexpr):
    """b = a, through shared memory in clusters of two. `first` gets a tile's first column, as threads see it."""
    tile = (8, (128 << bits) // a.element_type.width)
    layout = cute.make_composed_layout(cute.make_swizzle(bits, 4, 3), 0, cute.make_ordered_layout(tile, (1, 0)))
    load = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), a, layout, tile)
    store = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileS2GOp(), b, layout, tile)
    tile_kernel(*load, *store, first, layout, tile).launch(
        grid=(*cute.ceil_div(a.shape, tile), 1), block=(32, 1, 1), cluster=(2, 1, 1)
    )


@cute.kernel
def fill_kernel(tensor_map: cutlass.GridConstant[cuda.TensorMap]):
    held = cutlass.Array(cutlass.Float32, 32, space=cutlass.AddressSpace.smem, alignment=128)
    thread, _, _ = cute.arch.thread_idx()
    held[thread] = cutlass.Float32(thread)
    cute.arch.fence_view_async_shared()
    cute.arch.sync_threads()
    primitives.cp_async_bulk_tensor_global_shared_cta(tensor_map.get_ptr(), held, (4, 1))
    cute.arch.cp_async_bulk_commit_group()
    cute.arch.cp_async_bulk_wait_group(0)


@cute.jit
def fill_box(x: cute.Tensor):
    """Numbers a box of 4 x 8, through a map that the driver encodes."""
    tensor_map = cuda.create_tensor_map_tiled(x.iterator.toint(), cutlass.Float32, [16, 8], [4], [8, 4])
    fill_kernel(tensor_map).launch(grid=(1, 1, 1), block=(32, 1, 1))
