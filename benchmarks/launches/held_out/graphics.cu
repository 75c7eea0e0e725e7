// Kernels of photography, stereo vision and rendering.

// Smooths an image but keeps its edges: a neighbour's weight falls with its distance and its difference in brightness.
template <bool SHARED>
__global__ void bilateral_filter(const float* __restrict__ image, float* out, int height, int width, int radius) {
    extern __shared__ float patch[];
    int left = blockIdx.x * blockDim.x, top = blockIdx.y * blockDim.y, pitch = blockDim.x + 2 * radius;
    auto pixel = [&](int y, int x) { return image[min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)]; };
    if (SHARED) {
        for (int y = threadIdx.y; y < blockDim.y + 2 * radius; y += blockDim.y)
            for (int x = threadIdx.x; x < pitch; x += blockDim.x)
                patch[y * pitch + x] = pixel(top + y - radius, left + x - radius);
        __syncthreads();
    }
    int x = left + threadIdx.x, y = top + threadIdx.y, middle = (threadIdx.y + radius) * pitch + threadIdx.x + radius;
    if (x >= width || y >= height) return;
    float own = pixel(y, x), fade = 2.0f / (radius * radius), sum = 0, weights = 0;
    for (int dy = -radius; dy <= radius; ++dy)
        for (int dx = -radius; dx <= radius; ++dx) {
            float other = SHARED ? patch[middle + dy * pitch + dx] : pixel(y + dy, x + dx);
            float weight = __expf(-fade * (dx * dx + dy * dy) - 12 * (other - own) * (other - own));
            sum += weight * other, weights += weight;
        }
    out[y * width + x] = sum / weights;
}

// The shift at which two images of census bits differ least, over windows of 5 x 5. Both have borders. A thread has
// ROWS pixels of a column, which share the costs of their windows' rows.
template <int ROWS>
__global__ void stereo_match(const unsigned* __restrict__ left, const unsigned* __restrict__ right, int* out,
                             int height, int width, int shifts) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, top = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS;
    if (x >= width || top >= height) return;
    unsigned own[ROWS + 4][5], best[ROWS];
#pragma unroll
    for (int y = 0; y < ROWS + 4; ++y)
        for (int i = 0; i < 5; ++i) own[y][i] = left[min(top + y, height + 3) * (width + 4) + x + i];
    for (unsigned& cost : best) cost = ~0u;
    for (int shift = 0; shift < shifts; ++shift) {
        unsigned costs[ROWS + 4] = {};
#pragma unroll
        for (int y = 0; y < ROWS + 4; ++y) {
            const unsigned* row = right + min(top + y, height + 3) * (width + 4 + shifts) + x + shift;
            for (int i = 0; i < 5; ++i) costs[y] += __popc(own[y][i] ^ row[i]);
        }
#pragma unroll
        for (int y = 0; y < ROWS; ++y)
            best[y] = min(best[y], (costs[y] + costs[y + 1] + costs[y + 2] + costs[y + 3] + costs[y + 4]) << 8 | shift);
    }
#pragma unroll
    for (int y = 0; y < ROWS; ++y)
        if (top + y < height) out[(top + y) * width + x] = best[y] & 255;
}

// A slanted view of a glowing cloud. A ray samples the ball within the volume until it leaves, or little light is left.
__global__ void volume_render(const unsigned char* __restrict__ volume, float* image, int side, int pixels) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= pixels || row >= pixels) return;
    float u = (2 * column + 1.0f) / pixels - 1, v = (2 * row + 1.0f) / pixels - 1, step = 2.0f / side;
    float reach = sqrtf(fmaxf(1 - u * u - v * v, 0)), scale = 0.5f * (side - 1), light = 1, glow = 0;
    auto mix = [](float a, float b, float share) { return a + share * (b - a); };
    for (float t = -reach; t < reach && light > 0.02f; t += step) {
        float x = scale * (1 + 0.8f * u - 0.168f * v + 0.576f * t), y = scale * (1 + 0.96f * v + 0.28f * t);
        float z = scale * (1 - 0.6f * u - 0.224f * v + 0.768f * t);
        int i = min(int(x), side - 2), j = min(int(y), side - 2), k = min(int(z), side - 2);
        auto line = [&](int dz, int dy) {
            const unsigned char* voxels = volume + ((k + dz) * side + j + dy) * side + i;
            return mix(voxels[0], voxels[1], x - i);
        };
        float density = mix(mix(line(0, 0), line(0, 1), y - j), mix(line(1, 0), line(1, 1), y - j), z - k) / 255;
        if (density > 0) {
            float absorbed = light * (1 - __expf(-25 * step * density));
            glow += absorbed * density, light -= absorbed;
        }
    }
    image[row * pixels + column] = glow;
}

struct Vertex {
    float place[3], normal[3];
};

// Poses a mesh: each vertex and its normal move by a blend of four bones' 3 x 4 matrices, in SHARED or global memory.
template <bool SHARED>
__global__ void skinning(const Vertex* __restrict__ rest, const uchar4* __restrict__ joints,
                         const float4* __restrict__ weights, const float4* __restrict__ bones, Vertex* posed, int n,
                         int count) {
    extern __shared__ float4 palette[];
    if (SHARED) {
        for (int i = threadIdx.x; i < 3 * count; i += blockDim.x) palette[i] = bones[i];
        __syncthreads();
    }
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        Vertex from = rest[i], to;
        uchar4 joint = joints[i];
        float4 weight = weights[i];
        float square = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            float4 row = {};
            auto blend = [&](int bone, float share) {
                float4 part = (SHARED ? palette : bones)[3 * bone + axis];
                row.x += share * part.x, row.y += share * part.y, row.z += share * part.z, row.w += share * part.w;
            };
            blend(joint.x, weight.x), blend(joint.y, weight.y), blend(joint.z, weight.z), blend(joint.w, weight.w);
            to.place[axis] = row.x * from.place[0] + row.y * from.place[1] + row.z * from.place[2] + row.w;
            to.normal[axis] = row.x * from.normal[0] + row.y * from.normal[1] + row.z * from.normal[2];
            square += to.normal[axis] * to.normal[axis];
        }
        for (float& part : to.normal) part *= rsqrtf(square);
        posed[i] = to;
    }
}
