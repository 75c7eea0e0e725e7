// THREADS = 64
for (int j = lane; j < columns; j += 32) {
    float logit = x[j];
    if (logit > row_max) row_sum *= expf(row_max - logit), row_max = logit;
    row_sum += expf(logit - row_max);
}
__shared__ float2 pairs[THREADS];
pairs[threadIdx.x] = {row_max, row_sum};
__syncwarp();
const float2* mine = pairs + threadIdx.x / 32 * 32;
for (int i = 0; i < 32; ++i) row_max = fmaxf(row_max, mine[i].x);
row_sum = 0;
for (int i = 0; i < 32; ++i) row_sum += mine[i].y * expf(mine[i].x - row_max);
