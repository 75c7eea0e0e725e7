constexpr int THREADS = 128;
constexpr float LOWEST = -1e30f;  // below every logit. Minus infinity would not do: infinity minus infinity is NaN

// Each warp takes one row of `x`.
__global__ void online_softmax(float* out, const float* x, int rows, int columns) {
    int row = (blockIdx.x * THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    x += row * columns, out += row * columns;
    float row_max = LOWEST, row_sum = 0;

    // In one pass, find the largest of this lane's logits, and the sum of exp(logit - largest). Then merge the lanes.
    // region: online_softmax
    auto merge = [&](float other_max, float other_sum) {
        float new_max = fmaxf(row_max, other_max);
        row_sum = row_sum * __expf(row_max - new_max) + other_sum * __expf(other_max - new_max);
        row_max = new_max;
    };
    for (int column = lane; column < columns; column += 32) merge(x[column], 1);
    for (int apart = 1; apart < 32; apart *= 2)
        merge(__shfl_xor_sync(~0u, row_max, apart), __shfl_xor_sync(~0u, row_sum, apart));
    // endregion
    for (int column = lane; column < columns; column += 32) out[column] = __expf(x[column] - row_max) / row_sum;
}
