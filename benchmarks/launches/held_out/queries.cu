// Kernels of databases, and on text, graphs and streams of bytes.

// Looks up each key in a hash table of keys and values with linear probing, LANES slots at a time. An empty slot's key
// is -1, and a missing key's value is 0. The table has spare slots at its end, so a search never wraps.
template <int LANES>
__global__ void hash_join(const int2* __restrict__ slots, const int* __restrict__ keys, int* values, int n, int bits) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / LANES, lane = thread % LANES;
    if (row >= n) return;
    int key = keys[row];
    unsigned group = ((1u << LANES) - 1) << (threadIdx.x % 32 - lane), hash = key * 0x2c1b3c6du;
    auto any = [&](bool vote) { return LANES == 1 ? vote : __any_sync(group, vote); };
    for (int at = ((hash ^ hash >> 15) * 0x297a2d39u >> (32 - bits)) + lane;; at += LANES) {
        int2 slot = slots[at];
        if (slot.x == key) values[row] = slot.y;
        if (any(slot.x == key)) return;
        if (any(slot.x < 0)) break;
    }
    if (lane == 0) values[row] = 0;
}

// A sales report: the quantity, price, discounted price and count of the rows up to a date, in each of six groups.
// A block totals its own rows, with an atomic for each of them or first in REGISTERS.
template <bool REGISTERS>
__global__ void group_totals(const int* dates, const unsigned char* groups, const float* quantities,
                             const float* prices, const float* discounts, float* out, int n, int items, int last) {
    __shared__ float totals[24];
    float own[24] = {};
    if (threadIdx.x < 24) totals[threadIdx.x] = 0;
    __syncthreads();
    for (int item = 0; item < items; ++item) {
        int row = (blockIdx.x * items + item) * blockDim.x + threadIdx.x;
        if (row >= n || dates[row] > last) continue;
        int group = groups[row];
        float terms[] = {quantities[row], prices[row], prices[row] * (1 - discounts[row]), 1};
        if (REGISTERS) {
#pragma unroll
            for (int i = 0; i < 24; ++i) own[i] += group == i / 4 ? terms[i % 4] : 0;
        } else {
            for (int i = 0; i < 4; ++i) atomicAdd(totals + 4 * group + i, terms[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < 24 * REGISTERS; ++i) {
        for (int lanes = 16; lanes > 0; lanes /= 2) own[i] += __shfl_down_sync(~0u, own[i], lanes);
        if (threadIdx.x % 32 == 0) atomicAdd(totals + i, own[i]);
    }
    __syncthreads();
    if (threadIdx.x < 24) out[blockIdx.x * 24 + threadIdx.x] = totals[threadIdx.x];
}

// Decodes a column of packed codes, each of so many bits, through its dictionary. A thread has ITEMS neighbours.
template <int ITEMS>
__global__ void unpack_column(const unsigned* __restrict__ words, const int* __restrict__ dictionary, int* out, int n,
                              int bits) {
    struct alignas(ITEMS < 4 ? 4 * ITEMS : 16) Run {
        int values[ITEMS];
    } run;
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS;
    if (first >= n) return;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
        size_t bit = size_t(first + i) * bits;
        unsigned code = __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit % 32) & ((1 << bits) - 1);
        run.values[i] = dictionary[code];
    }
    *reinterpret_cast<Run*>(out + first) = run;
}

// A thread runs a finite automaton over one line, WIDTH letters a load, and counts its visits to the first 8 states.
template <int WIDTH, bool SHARED>
__global__ void match_automaton(const unsigned char* __restrict__ text, const short* __restrict__ moves, int* counts,
                                int lines, int length, int states) {
    extern __shared__ short staged_moves[];
    if (SHARED) {
        for (int i = threadIdx.x; i < 32 * states; i += blockDim.x) staged_moves[i] = moves[i];
        __syncthreads();
    }
    struct alignas(WIDTH) Piece {
        unsigned char letters[WIDTH];
    };
    int line = blockIdx.x * blockDim.x + threadIdx.x, state = 0, count = 0;
    if (line >= lines) return;
    for (int at = 0; at < length; at += WIDTH) {
        Piece piece = *reinterpret_cast<const Piece*>(text + size_t(line) * length + at);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            state = (SHARED ? staged_moves : moves)[32 * state + piece.letters[i] % 32];
            count += state < 8;
        }
    }
    counts[line] = count;
}

// The triangles of which each vertex is the lowest. Edges lead upwards, in sorted lists. LANES threads share a vertex's
// edges, and intersect the lists of an edge's ends by binary SEARCH or by merging.
template <int LANES, bool SEARCH>
__global__ void triangle_counts(const int* __restrict__ starts, const int* __restrict__ targets, int* counts, int n) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, vertex = thread / LANES, count = 0;
    int begin = vertex < n ? starts[vertex] : 0, end = vertex < n ? starts[vertex + 1] : 0;
    for (int edge = begin + thread % LANES; edge < end; edge += LANES) {
        int other = targets[edge], j = starts[other], last = starts[other + 1];
        for (int i = edge + 1; i < end && j < last;) {
            int wanted = targets[i];
            if (SEARCH) {
                for (int high = last; j < high;) {
                    int middle = (j + high) / 2;
                    if (targets[middle] < wanted) j = middle + 1;
                    else high = middle;
                }
                count += j < last && targets[j] == wanted, ++i;
            } else {
                int found = targets[j];
                count += found == wanted, i += wanted <= found, j += found <= wanted;
            }
        }
    }
    for (int lanes = LANES / 2; lanes > 0; lanes /= 2) count += __shfl_xor_sync(~0u, count, lanes);
    if (vertex < n && thread % LANES == 0) counts[vertex] = count;
}

struct Partial {
    int sum, restarted;
    __device__ Partial then(Partial next) const { return next.restarted ? next : Partial{sum + next.sum, restarted}; }
};

// Running sums that restart at each head. A block walks along one row, and a thread has ITEMS neighbours.
template <int ITEMS, int WARPS>
__global__ void __launch_bounds__(32 * WARPS)
segmented_scan(const int* __restrict__ values, const unsigned char* __restrict__ heads, int* out, int length) {
    __shared__ Partial ends[WARPS];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = blockIdx.x * length;
    auto below = [](Partial p, int lanes) {
        return Partial{__shfl_up_sync(~0u, p.sum, lanes), __shfl_up_sync(~0u, p.restarted, lanes)};
    };
    Partial carry = {};
    for (int tile = 0; tile < length; tile += 32 * WARPS * ITEMS) {
        int first = tile + threadIdx.x * ITEMS;
        Partial own[ITEMS], total = {}, before = {};
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) {
            if (first + i < length) total = total.then({values[row + first + i], heads[row + first + i]});
            own[i] = total;
        }
        for (int lanes = 1; lanes < 32; lanes *= 2)
            if (Partial other = below(total, lanes); lane >= lanes) total = other.then(total);
        if (lane == 31) ends[warp] = total;
        __syncthreads();
        for (int i = 0; i < WARPS; ++i) {
            if (i == warp) before = carry;
            carry = carry.then(ends[i]);
        }
        if (Partial other = below(total, 1); lane > 0) before = before.then(other);
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            if (first + i < length) out[row + first + i] = before.then(own[i]).sum;
        __syncthreads();
    }
}

// Encrypts with ChaCha20. A thread makes the stream for 64 bytes from the start state and its counter. It applies the
// stream itself, or passes it through shared memory so that the loads and stores are COALESCED.
template <bool COALESCED>
__global__ void chacha20(const unsigned* __restrict__ start, const uint4* __restrict__ plain, uint4* cipher, int n) {
    extern __shared__ uint4 streams[];
    int first = blockIdx.x * blockDim.x, counter = first + threadIdx.x;
    unsigned x[16];
    auto initial = [&](int i) { return i == 12 ? counter : start[i]; };
    auto stir = [&](int a, int b, int c, int bits) {
        x[a] += x[b], x[c] ^= x[a], x[c] = x[c] << bits | x[c] >> (32 - bits);
    };
    auto apply = [&](int piece, uint4 stream) {
        if (piece >= 4 * n) return;
        uint4 text = plain[piece];
        cipher[piece] = {text.x ^ stream.x, text.y ^ stream.y, text.z ^ stream.z, text.w ^ stream.w};
    };
    for (int i = 0; i < 16; ++i) x[i] = initial(i);
    for (int round = 0; round < 10; ++round)
#pragma unroll
        for (int i = 0; i < 8; ++i) {  // Four columns, and then four diagonals.
            int a = i % 4, slant = i / 4, b = 4 + (a + slant) % 4, c = 8 + (a + 2 * slant) % 4;
            int d = 12 + (a + 3 * slant) % 4;
            stir(a, b, d, 16), stir(c, d, b, 12), stir(a, b, d, 8), stir(c, d, b, 7);
        }
    for (int i = 0; i < 16; ++i) x[i] += initial(i);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        uint4 stream = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
        if (COALESCED) streams[5 * threadIdx.x + i] = stream;
        else apply(4 * counter + i, stream);
    }
    if (!COALESCED) return;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        int piece = i * blockDim.x + threadIdx.x;
        apply(4 * first + piece, streams[piece + piece / 4]);
    }
}
