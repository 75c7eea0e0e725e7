// The block copies `height` rows into a tile, from (top, left) of a matrix. What lies outside it becomes zeros.
__device__ void copy_rows(u32 tile, int height, const bf16* matrix, int top, int left, int rows, int columns) {
    for (int chunk = threadIdx.x; chunk < height * 8; chunk += blockDim.x) {
        int row = chunk / 8, k = chunk % 8 * 8;
        uint4 bytes = {};
        if (top + row < rows && left + k < columns)
            bytes = *reinterpret_cast<const uint4*>(matrix + i64(top + row) * columns + left + k);
        *shared_pointer<uint4>(address_of(tile, row, k)) = bytes;
    }
}
