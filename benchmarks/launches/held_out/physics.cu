// Kernels of computational physics and astronomy.

// One step of an acoustic wave, of eighth order in space. `now` has a border of 4. A thread marches through `planes`
// with its column in registers, and reads its other neighbours from a SHARED tile or from global memory.
template <int X, int Y, bool SHARED>
__global__ void seismic_wave(const float* __restrict__ now, const float* __restrict__ before,
                             const float* __restrict__ speeds, float* next, int nx, int ny, int nz, int planes) {
    constexpr float WEIGHTS[] = {-205.f / 72, 8.f / 5, -1.f / 5, 8.f / 315, -1.f / 560};
    __shared__ float tile[Y + 8][X + 8];
    int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * X + tx, y = blockIdx.y * Y + ty;
    int pitch = nx + 8, plane = pitch * (ny + 8), first = blockIdx.z * planes;
    const float* here = now + (first + 4) * plane + (y + 4) * pitch + x + 4;
    float column[9];
    for (int i = 1; i < 9; ++i) column[i] = here[(i - 5) * plane];
    for (int z = first; z < min(first + planes, nz); ++z, here += plane) {
        for (int i = 0; i < 8; ++i) column[i] = column[i + 1];
        column[8] = here[4 * plane];
        if (SHARED) {
            __syncthreads();
            tile[ty + 4][tx + 4] = column[4];
            if (ty < 4) tile[ty][tx + 4] = here[-4 * pitch], tile[ty + Y + 4][tx + 4] = here[Y * pitch];
            if (tx < 4) tile[ty + 4][tx] = here[-4], tile[ty + 4][tx + X + 4] = here[X];
            __syncthreads();
        }
        auto at = [&](int dy, int dx) { return SHARED ? tile[ty + 4 + dy][tx + 4 + dx] : here[dy * pitch + dx]; };
        float sum = 3 * WEIGHTS[0] * column[4];
#pragma unroll
        for (int r = 1; r <= 4; ++r)
            sum += WEIGHTS[r] * (column[4 - r] + column[4 + r] + at(-r, 0) + at(r, 0) + at(0, -r) + at(0, r));
        int cell = (z * ny + y) * nx + x;
        next[cell] = 2 * column[4] - before[cell] + speeds[cell] * sum;
    }
}

struct Gas {
    float conserved[5], velocity[3], pressure, sound;  // Density, three momenta and energy, and what follows from them.
};

// The net flow of gas out of each tetrahedron of a mesh, by Rusanov's flux. A negative neighbour is a wall.
// The fields are PLANAR, or lie cell by cell.
template <bool PLANAR>
__global__ void euler_fluxes(const float* __restrict__ states, const int* __restrict__ neighbours,
                             const float* __restrict__ normals, float* out, int n) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= n) return;
    auto place = [&](int i, int field, int fields) { return PLANAR ? field * n + i : i * fields + field; };
    auto load = [&](int i) {
        Gas gas;
        for (int k = 0; k < 5; ++k) gas.conserved[k] = states[place(i, k, 5)];
        float inverse = 1 / gas.conserved[0], kinetic = 0;
        for (int k = 0; k < 3; ++k) {
            gas.velocity[k] = gas.conserved[k + 1] * inverse;
            kinetic += 0.5f * gas.velocity[k] * gas.conserved[k + 1];
        }
        gas.pressure = 0.4f * (gas.conserved[4] - kinetic), gas.sound = sqrtf(1.4f * gas.pressure * inverse);
        return gas;
    };
    Gas own = load(cell);
    float net[5] = {};
#pragma unroll
    for (int face = 0; face < 4; ++face) {
        int neighbour = neighbours[place(cell, face, 4)];
        float normal[3], area = 0, leaving = 0, beyond = 0;
        for (int k = 0; k < 3; ++k) normal[k] = normals[place(cell, 3 * face + k, 12)], area += normal[k] * normal[k];
        if (neighbour < 0) {
            for (int k = 0; k < 3; ++k) net[k + 1] += own.pressure * normal[k];
            continue;
        }
        Gas other = load(neighbour);
        for (int k = 0; k < 3; ++k) leaving += own.velocity[k] * normal[k], beyond += other.velocity[k] * normal[k];
        area = sqrtf(area);
        float fastest = fmaxf(fabsf(leaving) + own.sound * area, fabsf(beyond) + other.sound * area);
        for (int k = 0; k < 5; ++k)
            net[k] += 0.5f * ((leaving + fastest) * own.conserved[k] + (beyond - fastest) * other.conserved[k]);
        for (int k = 0; k < 3; ++k) net[k + 1] += 0.5f * (own.pressure + other.pressure) * normal[k];
        net[4] += 0.5f * (own.pressure * leaving + other.pressure * beyond);
    }
    for (int k = 0; k < 5; ++k) out[place(cell, k, 5)] = net[k];
}

// Where each body is on its ellipse. Newton's or HALLEY's method solves Kepler's equation until it has converged.
template <bool HALLEY>
__global__ void kepler_orbits(const double* phases, const double* eccentricities, double2* places, int n) {
    constexpr double PI = 3.141592653589793;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        double mean = 2 * PI * phases[i], e = eccentricities[i], sine, cosine;
        double angle = mean + copysign(0.85 * e, PI - mean);
        for (int round = 0; round < 30; ++round) {
            sincos(angle, &sine, &cosine);
            double error = angle - e * sine - mean, slope = 1 - e * cosine;
            if (fabs(error) < 1e-12) break;
            angle -= HALLEY ? error * slope / (slope * slope - 0.5 * error * e * sine) : error / slope;
        }
        places[i] = {cosine - e, sqrt(1 - e * e) * sine};
    }
}

// The Laplacian on spectral elements of 8 x 8 x 8 points: three derivatives, a symmetric metric, and the derivatives'
// transposes. A block of 8 x 8 x DEPTH threads takes an element. The matrix of derivatives may be STAGED.
template <class T, int DEPTH, bool STAGED>
__global__ void __launch_bounds__(64 * DEPTH)
spectral_elements(const T* __restrict__ values, const T* __restrict__ metrics, const T* __restrict__ matrix, T* out) {
    __shared__ T u[8][8][8], r[8][8][8], s[8][8][8], t[8][8][8], staged[8][9];
    int i = threadIdx.x, j = threadIdx.y, first = blockIdx.x * 512 + 8 * j + i;
    auto d = [&](int row, int column) { return STAGED ? staged[row][column] : matrix[8 * row + column]; };
    if (STAGED && threadIdx.z == 0) staged[j][i] = matrix[8 * j + i];
    for (int k = threadIdx.z; k < 8; k += DEPTH) u[k][j][i] = values[first + 64 * k];
    __syncthreads();
    for (int k = threadIdx.z; k < 8; k += DEPTH) {
        T x = 0, y = 0, z = 0;
#pragma unroll
        for (int l = 0; l < 8; ++l) x += d(i, l) * u[k][j][l], y += d(j, l) * u[k][l][i], z += d(k, l) * u[l][j][i];
        const T* g = metrics + blockIdx.x * 6 * 512 + 64 * k + 8 * j + i;
        r[k][j][i] = g[0] * x + g[512] * y + g[1024] * z;
        s[k][j][i] = g[512] * x + g[1536] * y + g[2048] * z;
        t[k][j][i] = g[1024] * x + g[2048] * y + g[2560] * z;
    }
    __syncthreads();
    for (int k = threadIdx.z; k < 8; k += DEPTH) {
        T sum = 0;
#pragma unroll
        for (int l = 0; l < 8; ++l) sum += d(l, i) * r[k][j][l] + d(l, j) * s[k][l][i] + d(l, k) * t[l][j][i];
        out[first + 64 * k] = sum;
    }
}

__device__ float2 times(float2 a, float2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }

// The staggered Dirac operator of lattice QCD, on a torus of four dimensions. A site sums its eight neighbours' colour
// vectors, each times a complex 3 x 3 link. If only two ROWS of a link are read, the third is rebuilt from them.
template <int ROWS>
__global__ void lattice_quarks(const float2* __restrict__ links, const float2* __restrict__ field, float2* out,
                               int side) {
    int n = side * side * side * side, site = blockIdx.x * blockDim.x + threadIdx.x;
    if (site >= n) return;
    float2 sums[3] = {};
#pragma unroll
    for (int axis = 0, stride = 1; axis < 4; ++axis, stride *= side) {
        int along = site / stride % side;
#pragma unroll
        for (int back = 0; back < 2; ++back) {
            int other = site + stride * (back ? (along ? -1 : side - 1) : (along + 1 < side ? 1 : 1 - side));
            float2 link[3][3], colours[3];
            for (int i = 0; i < 3 * ROWS; ++i) link[i / 3][i % 3] = links[(9 * axis + i) * n + (back ? other : site)];
            for (int i = 0; i < 3; ++i) colours[i] = field[i * n + other];
            for (int i = 0; ROWS == 2 && i < 3; ++i) {
                float2 plus = times(link[0][(i + 1) % 3], link[1][(i + 2) % 3]);
                float2 minus = times(link[0][(i + 2) % 3], link[1][(i + 1) % 3]);
                link[2][i] = {plus.x - minus.x, minus.y - plus.y};
            }
            for (int i = 0; i < 3; ++i)
                for (int j = 0; j < 3; ++j) {
                    float2 term = times(back ? float2{-link[j][i].x, link[j][i].y} : link[i][j], colours[j]);
                    sums[i].x += term.x, sums[i].y += term.y;
                }
        }
    }
    for (int i = 0; i < 3; ++i) out[i * n + site] = sums[i];
}

// The search for pulsars: each trial sums a telescope's channels, delayed by its own amounts. A thread has ITEMS times.
template <int ITEMS>
__global__ void dedisperse(const unsigned char* __restrict__ powers, const int* __restrict__ delays, float* out,
                           int channels, int trials, int samples, int pitch) {
    int first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x, trial = blockIdx.y * blockDim.y + threadIdx.y;
    if (trial >= trials) return;
    int sums[ITEMS] = {};
    for (int channel = 0; channel < channels; ++channel) {
        const unsigned char* row = powers + channel * pitch + delays[trial * channels + channel];
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            if (int time = first + i * blockDim.x; time < samples) sums[i] += row[time];
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i)
        if (int time = first + i * blockDim.x; time < samples) out[trial * samples + time] = sums[i];
}
