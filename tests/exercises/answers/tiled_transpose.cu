// THREADS = 1024
__shared__ float tile[32][33];
int u = threadIdx.x % 32, v = threadIdx.x / 32, i = 32 * blockIdx.x, j = 32 * blockIdx.y;
tile[u][v] = i + v < rows && j + u < columns ? x[(i + v) * columns + j + u] : 0;
__syncthreads();
if (j + v < columns && i + u < rows) out[(j + v) * rows + i + u] = tile[v][u];
