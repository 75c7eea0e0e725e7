int below = 1;
for (int mode = 0; mode < 4; below *= layout.extent[mode++])
    offset += index / below % layout.extent[mode] * layout.stride[mode];
// ----
for (int i = threadIdx.x; blockIdx.x == 0 && i < size; i += blockDim.x) out[offset_of(to, i)] = x[offset_of(from, i)];
