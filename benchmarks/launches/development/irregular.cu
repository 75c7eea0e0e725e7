// Kernels whose accesses are narrow, scattered, overlapping or in place.

#define GRID_STRIDE(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

// Linear probing: a key goes on from its slot until it finds one that is free, which is a slot below `vacant`.
__global__ void probe(const int* __restrict__ slots, const int* __restrict__ keys, int* found, int n, int size,
                      int vacant) {
    GRID_STRIDE(i, n) {
        int at = keys[i];
        while (slots[at] >= vacant) at = at + 1 < size ? at + 1 : 0;
        found[i] = at;
    }
}

// Each thread draws a number from a skewed distribution, and looks it up. Small numbers are far more common.
template <int ITEMS> __global__ void skewed(const float* table, const int* draws, float* out, int n, int bits) {
    for (int item = 0; item < ITEMS; ++item) {
        int i = (blockIdx.x * ITEMS + item) * blockDim.x + threadIdx.x;
        if (i < n) out[i] = table[draws[i] >> i / 32 % bits];
    }
}

template <int WIDTH> struct alignas(WIDTH) Bytes {
    unsigned char at[WIDTH];
};

// A curve of tones for an image of bytes.
template <int WIDTH> __global__ void tones(const Bytes<WIDTH>* image, const unsigned char* curve, Bytes<WIDTH>* out, int n) {
    GRID_STRIDE(i, n / WIDTH) {
        Bytes<WIDTH> pixels = image[i];
        for (auto& pixel : pixels.at) pixel = curve[pixel];
        out[i] = pixels;
    }
}

// The greatest of each window of 3 x 3, two apart.
__global__ void max_pool(const float* x, float* out, int side, int out_side) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= out_side || column >= out_side) return;
    const float* corner = x + (blockIdx.z * side + 2 * row) * side + 2 * column;
    float top = corner[0];
    for (int tap = 1; tap < 9; ++tap) top = fmaxf(top, corner[tap / 3 * side + tap % 3]);
    out[(blockIdx.z * out_side + row) * out_side + column] = top;
}

// Between records of `fields` floats and one array for each field, in either direction.
__global__ void records(const float* x, float* out, int n, int fields, int packs) {
    GRID_STRIDE(i, n)
        for (int field = 0; field < fields; ++field) {
            int packed = i * fields + field, apart = field * n + i;
            out[packs ? packed : apart] = x[packs ? apart : packed];
        }
}

// The largest count among each thread's samples. Its counts are indexed by data, so they lie in local memory.
template <int BINS> __global__ void mode(const int* samples, int* out, int n, int each) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, counts[BINS] = {}, most = 0;
    for (int j = 0; j < each; ++j) most = max(most, ++counts[(samples[j * n + i / 32 * 32] + j) % BINS]);
    out[i] = most + samples[i];
}

// Each particle adds its mass to RUN neighbouring cells.
template <int RUN> __global__ void deposit(const int* cells, const float* masses, float* grid, int n) {
    GRID_STRIDE(i, n * RUN) atomicAdd(grid + cells[i / RUN] * RUN + i % RUN, masses[i / RUN]);
}

// Rows of RUN floats go to the places that a permutation gives.
template <int RUN> __global__ void permute(const float* x, const int* places, float* out, int n) {
    GRID_STRIDE(i, n * RUN) out[places[i / RUN] * RUN + i % RUN] = x[i];
}

// Adds a column times a row to a matrix, in place. A thread takes `each` rows.
__global__ void rank_one(const float* column, const float* row, float* a, int n, int each) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, top = (blockIdx.y * blockDim.y + threadIdx.y) * each;
    if (x < n)
        for (int y = top; y < min(top + each, n); ++y) a[y * n + x] += column[y] * row[x];
}

// The difference between values that lie `lag` apart. Only L2 can bring the two reads of a value together.
__global__ void lagged(const float* __restrict__ x, float* __restrict__ out, int n, int lag) {
    GRID_STRIDE(i, n) out[i] = x[i + 2 * lag] - 2 * x[i + lag] + x[i];
}

// The distance on a sphere, by the library's trigonometry.
template <class T> __global__ void haversine(const float2* from, const float2* to, float* out, int n) {
    GRID_STRIDE(i, n) {
        float2 a = from[i], b = to[i];
        T north = sin(T(b.x - a.x) / 2), east = sin(T(b.y - a.y) / 2);
        out[i] = 2 * asin(sqrt(north * north + cos(T(a.x)) * cos(T(b.x)) * east * east));
    }
}
