// Copies a matrix with a block for each tile, and notes which thread of which block moved each element.
#include "layout.cuh"
#include "config.cuh"  // Data, Row, Column, ROWS, COLUMNS, THREADS, VALUES, GUARD

// region: partition
// Data, Row and Column are three layouts of the shape (thread, value, block), all divided in the same way.
__global__ void partitioned_copy(const int* source, int* target, int* mover, int* visits) {
    for (int value = 0; value < VALUES; ++value) {
        u32 index = threadIdx.x + THREADS * (value + VALUES * blockIdx.x);

        // A ragged tile hangs over the matrix's edge. The offset cannot tell, but the row and the column can.
        if (GUARD && (Row::offset(index) >= ROWS || Column::offset(index) >= COLUMNS)) continue;

        i64 offset = Data::offset(index);
        target[offset] = source[offset];
        atomicMax(mover + offset, THREADS * blockIdx.x + threadIdx.x);
        atomicAdd(visits + offset, 1);
    }
}
// endregion
