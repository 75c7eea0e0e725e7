// The row (x) and the column (y) of tile number `index`, among `down` x `across` tiles. The numbers run down each
// column of a band of rows, so that blocks which run together find each other's loads in L2.
__device__ int2 tile_at(int index, int down, int across) {
    constexpr int BAND = 8;
    int first = index / (BAND * across) * BAND, height = min(BAND, down - first), within = index % (BAND * across);
    return {first + within % height, within / height};
}
