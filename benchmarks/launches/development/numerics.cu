// Kernels of simulations, and of algorithms on keys, strings and graphs.

// One step of lattice Boltzmann flow on a torus. A cell pulls nine populations from its neighbours, and relaxes them.
template <class T> __global__ void lattice_flow(const T* __restrict__ old, T* __restrict__ next, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    int columns[] = {x + 1 < side ? x + 1 : 0, x, (x ? x : side) - 1};
    int rows[] = {y + 1 < side ? y + 1 : 0, y, (y ? y : side) - 1};
    T f[9], density = 0, u = 0, v = 0;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        f[i] = old[(i * side + rows[i / 3]) * side + columns[i % 3]];
        density += f[i], u += (i % 3 - 1) * f[i], v += (i / 3 - 1) * f[i];
    }
    u /= density, v /= density;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        T weight = T(i % 3 == 1 ? 4 : 1) * (i / 3 == 1 ? 4 : 1) / 36, along = (i % 3 - 1) * u + (i / 3 - 1) * v;
        T settled = weight * density * (1 + 3 * along + T(4.5) * along * along - T(1.5) * (u * u + v * v));
        next[(i * side + y) * side + x] = f[i] + T(1.2) * (settled - f[i]);
    }
}

// The Lennard-Jones force on each atom from those of its listed neighbours that lie within the cutoff.
template <int UNROLL>
__global__ void pair_forces(const float4* __restrict__ places, const int* __restrict__ lists, float4* forces, int n,
                            int neighbours) {
    int atom = blockIdx.x * blockDim.x + threadIdx.x;
    if (atom >= n) return;
    float4 own = places[atom], force = {};
#pragma unroll UNROLL
    for (int j = 0; j < neighbours; ++j) {
        float4 other = places[lists[j * n + atom]];
        float x = own.x - other.x, y = own.y - other.y, z = own.z - other.z, square = x * x + y * y + z * z;
        if (square < 6.25f) {
            float inverse = 1 / square, sixth = inverse * inverse * inverse, push = inverse * sixth * (48 * sixth - 24);
            force.x += x * push, force.y += y * push, force.z += z * push;
        }
    }
    forces[atom] = force;
}

// A block solves one tridiagonal system by parallel cyclic reduction. Each step doubles how far an equation reaches.
template <bool FAST>
__global__ void cyclic_reduction(const float* lower, const float* diagonal, const float* upper, const float* sides,
                                 float* x, int n) {
    extern __shared__ float buffers[];
    float *from = buffers, *to = buffers + 4 * n;
    auto over = [](float a, float b) { return FAST ? __fdividef(a, b) : a / b; };
    for (int i = threadIdx.x, first = blockIdx.x * n; i < n; i += blockDim.x) {
        from[i] = lower[first + i], from[n + i] = diagonal[first + i];
        from[2 * n + i] = upper[first + i], from[3 * n + i] = sides[first + i];
    }
    __syncthreads();
    for (int reach = 1; reach < n; reach *= 2) {
        float *a = from, *b = a + n, *c = b + n, *d = c + n;
        for (int i = threadIdx.x; i < n; i += blockDim.x) {
            int up = max(i - reach, 0), down = min(i + reach, n - 1);
            float above = i >= reach ? over(a[i], b[up]) : 0, below = i + reach < n ? over(c[i], b[down]) : 0;
            float4 equation = {-above * a[up], b[i] - above * c[up] - below * a[down], -below * c[down],
                               d[i] - above * d[up] - below * d[down]};
            to[i] = equation.x, to[n + i] = equation.y, to[2 * n + i] = equation.z, to[3 * n + i] = equation.w;
        }
        __syncthreads();
        from = to, to = a;
    }
    for (int i = threadIdx.x; i < n; i += blockDim.x) x[blockIdx.x * n + i] = over(from[3 * n + i], from[n + i]);
}

// Monte Carlo paths of a price, and what an option on their mean pays. Box and Muller's method gives two steps at once.
template <bool FAST> __global__ void asian_option(const int* seeds, float* payoffs, int paths, int steps) {
    float drift = 0.03f / steps, spread = 0.2f * rsqrtf(steps);
    for (int path = blockIdx.x * blockDim.x + threadIdx.x; path < paths; path += blockDim.x * gridDim.x) {
        unsigned state = seeds[path];
        auto uniform = [&] { return (((state = 1664525 * state + 1013904223) >> 9) + 0.5f) / (1 << 23); };
        float price = 100, sum = 0;
        for (int step = 0; step < steps; step += 2) {
            float u = uniform(), turn = uniform(), sides[2];
            float radius = spread * sqrtf(fabsf(2 * (FAST ? __logf(u) : logf(u))));
            if (FAST) __sincosf(6.2831853f * turn, sides, sides + 1);
            else sincospif(2 * turn, sides, sides + 1);
            for (float side : sides) sum += price *= FAST ? __expf(drift + radius * side) : expf(drift + radius * side);
        }
        payoffs[path] = fmaxf(sum / steps - 100, 0);
    }
}

// A thread finds the edit distance of two strings. It keeps one row of the table, in SHARED memory or in registers.
template <int LENGTH, bool SHARED>
__global__ void edit_distance(const unsigned char* a, const unsigned char* b, int* distances, int pairs) {
    extern __shared__ int table_rows[];
    int pair = blockIdx.x * blockDim.x + threadIdx.x, own[LENGTH];
    if (pair >= pairs) return;
    auto cell = [&](int j) -> int& { return SHARED ? table_rows[j * blockDim.x + threadIdx.x] : own[j]; };
    unsigned char letters[LENGTH];
#pragma unroll
    for (int j = 0; j < LENGTH; ++j) letters[j] = b[pair * LENGTH + j], cell(j) = j + 1;
#pragma unroll 1
    for (int i = 0; i < LENGTH; ++i) {
        int letter = a[pair * LENGTH + i], corner = i, left = i + 1;
#pragma unroll
        for (int j = 0; j < LENGTH; ++j) {
            int above = cell(j);
            cell(j) = left = min(min(left, above) + 1, corner + (letter != letters[j]));
            corner = above;
        }
    }
    distances[pair] = cell(LENGTH - 1);
}

// Merges two sorted arrays of n keys. A thread searches for where its ITEMS results begin in each, and goes on alone.
template <int ITEMS> __global__ void merge(const int* __restrict__ a, const int* __restrict__ b, int* out, int n) {
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS;
    if (first >= 2 * n) return;
    int i = max(first - n, 0);
    for (int high = min(first, n); i < high;) {
        int middle = (i + high) / 2;
        if (a[middle] <= b[first - 1 - middle]) i = middle + 1;
        else high = middle;
    }
    for (int place = first, j = first - i; place < min(first + ITEMS, 2 * n); ++place)
        out[place] = j == n || (i < n && a[i] <= b[j]) ? a[i++] : b[j++];
}

// One level of a breadth-first search. LANES threads share a vertex of the frontier, and mark its unvisited neighbours.
template <int LANES>
__global__ void expand_frontier(const int* starts, const int* targets, const int* levels, int* reached, int vertices,
                                int level) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, vertex = thread / LANES;
    if (vertex >= vertices || levels[vertex] != level) return;
    for (int edge = starts[vertex] + thread % LANES, end = starts[vertex + 1]; edge < end; edge += LANES) {
        int target = targets[edge];
        if (levels[target] < 0) reached[target] = 1;
    }
}

// A block's part of a radix sort's pass: it orders 4,096 keys by their lowest byte, and keeps the order of ties.
// A lane finds those with its own digit by MATCH, or by a ballot for each bit.
template <int WARPS, bool MATCH> __global__ void __launch_bounds__(32 * WARPS) radix_pass(const int* keys, int* out) {
    constexpr int TILE = 4096, ITEMS = TILE / 32 / WARPS;
    __shared__ unsigned short counts[WARPS][256], starts[256];
    __shared__ int sorted[TILE];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, own[ITEMS], ranks[ITEMS];
    for (int digit = lane; digit < 256; digit += 32) counts[warp][digit] = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) own[i] = keys[blockIdx.x * TILE + (warp * ITEMS + i) * 32 + lane];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
        unsigned digit = own[i] & 255, peers = MATCH ? __match_any_sync(~0u, digit) : ~0u;
#pragma unroll
        for (int bit = 0; bit < 8 * !MATCH; ++bit)
            peers &= __ballot_sync(~0u, digit >> bit & 1) ^ ((digit >> bit & 1) - 1);
        int earlier = __popc(peers & ((1u << lane) - 1));
        __syncwarp();
        ranks[i] = counts[warp][digit] + earlier;
        __syncwarp();
        if (earlier == 0) counts[warp][digit] = ranks[i] + __popc(peers);
    }
    __syncthreads();
    for (int digit = threadIdx.x; digit < 256; digit += 32 * WARPS) {
        int total = 0;
        for (auto& row : counts) {
            int count = row[digit];
            row[digit] = total, total += count;
        }
        starts[digit] = total;
    }
    __syncthreads();
    for (int digit = lane, carry = 0; warp == 0 && digit < 256; digit += 32) {
        int count = starts[digit], sum = count;
        for (int lanes = 1; lanes < 32; lanes *= 2) sum += __shfl_up_sync(~0u, sum, lanes) * (lane >= lanes);
        starts[digit] = carry + sum - count;
        carry += __shfl_sync(~0u, sum, 31);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) sorted[starts[own[i] & 255] + counts[warp][own[i] & 255] + ranks[i]] = own[i];
    __syncthreads();
    for (int i = threadIdx.x; i < TILE; i += 32 * WARPS) out[blockIdx.x * TILE + i] = sorted[i];
}
