// TILE = 64, THREADS = 128
int column = blockIdx.y * TILE + threadIdx.x % TILE;
if (column >= columns) return;
for (int row = blockIdx.x * TILE + threadIdx.x / TILE; row < min(rows, (blockIdx.x + 1) * TILE); row += 2)
    out[row * columns + column] = __ldg(x + row * pitch + column);
