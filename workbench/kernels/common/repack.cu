// Copy a matrix, or a stack of them along more axes, with any strides and any alignment into rows that TMA
// and cp.async can read. From config.cuh:
//   Element, THREADS  an integer of an element's size, and a block's threads
//   CONTIGUOUS, DOWN  whether the source runs along rows, or down columns
//   ROW_AXES          how many axes it has before its last
#include "barrier.cuh"
#include "config.cuh"

struct RowAxes {
    i64 sides[ROW_AXES], strides[ROW_AXES];
};

// The pitch of `to` is a whole number of 16-byte pieces. A thread gathers one piece, element by element, and
// writes it at once; past the end of a row it holds zeros.
extern "C" __global__ void __launch_bounds__(THREADS)
repack(const Element* from, uint4* to, const RowAxes axes, i64 column_stride, int rows, int columns, int pieces_a_row) {
    constexpr int PIECE = 16 / sizeof(Element);
    i64 piece = i64(blockIdx.x) * THREADS + threadIdx.x;
    // Neighbouring threads read neighbours: along a row, or DOWN a column if that is how `from` lies.
    int row = DOWN ? piece % rows : piece / pieces_a_row, in_row = DOWN ? piece / rows : piece % pieces_a_row;
    int first = in_row * PIECE;
    to += i64(row) * pieces_a_row + in_row;
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (piece >= i64(rows) * pieces_a_row) return;

#pragma unroll
    for (int axis = ROW_AXES - 1; axis > 0; --axis) {  // `row` counts through all the matrices of a stack
        from += row % int(axes.sides[axis]) * axes.strides[axis];
        row /= int(axes.sides[axis]);
    }
    if (CONTIGUOUS) column_stride = 1;  // known to the compiler, which then needs one address for all the loads
    from += row * axes.strides[0] + first * column_stride;
    union {
        Element elements[PIECE];
        uint4 whole;
    } gathered;
#pragma unroll
    for (int i = 0; i < PIECE; ++i) gathered.elements[i] = first + i < columns ? from[i * column_stride] : 0;
    *to = gathered.whole;
}
