// Which queries a block of attention.cu takes when, and the producers that load them and their keys and values.
// From config.cuh:
//   TILE_M, TILE_N             a tile's queries, and a step's keys
//   TileQ, TileK               a consumer's Q, and a step's K or V, in shared memory
//   STAGES, Q_STAGES           the tiles of K or V, and a consumer's tiles of Q
//   Q_OFFSET, BARRIERS_OFFSET  where the parts after K and V lie
//   CAUSAL                     whether a query sees no later key
#pragma once
#include "config.cuh"
#include "heads.cuh"
#include "pipeline.cuh"
#include "schedule.cuh"

struct Problem {
    Divisor kv_heads, group;  // heads of K and V, and the heads of Q that each serves
    int queries, keys;
    float scale;              // of the logits, times log2(e)
    int zigzag;               // 1 if every other round takes the blocks in reverse, or else 0
    int padding;              // the empty strips at the start of a layer's first tile
};

// region: tiles
// A strip is one warp's 16 queries. All heads of a group read the same keys, so any of their strips can share a tile.
// Strips count through the group's heads first. A tile then spans few positions, and `causal` hides little of it.
constexpr int STRIPS = TILE_M / 16;

struct Tile {
    int layer;  // which head of K and V, counted through the whole batch
    int first_strip;
    int keys;   // that its last query sees. None means that there is no such tile

    __device__ int steps() const { return ceil_div(keys, TILE_N); }
};

struct Strip {
    int head, first_query;  // `head` counts within the group
};

// An empty strip lies past the last query, where TMA reads zeros and writes nothing.
__device__ Strip strip_of(int index, const Problem& problem) {
    u32 head = max(index, 0);
    int first_query = 16 * problem.group.take_from(head);
    return {int(head), index < 0 ? problem.queries : first_query};
}

// By the last query of a strip.
__device__ int keys_seen(int strip, const Problem& problem) {
    return CAUSAL ? min(min(strip_of(strip, problem).first_query + 16, problem.queries), problem.keys) : problem.keys;
}

// The blocks stay, and take one tile in each round. Causal tiles differ in length, so the schedule runs backwards, and
// ends with short ones. The host chooses its bands, and `zigzag`, to give all blocks about the same work.
__device__ Tile tile_of(int round, const Schedule& schedule, const Problem& problem) {
    int index = round * gridDim.x + (round & problem.zigzag ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= schedule.count) return {};
    Work work = schedule.at(schedule.count - 1 - index);
    int first_strip = work.n * STRIPS - problem.padding;
    return {work.m, first_strip, keys_seen(first_strip + STRIPS - 1, problem)};
}
// endregion

// Tiles of K and V share one ring, in the order of their use: K0, K1, V0, K2, V1...
struct KvRing : Pipeline<STAGES> {
    __device__ KvRing() : Pipeline{dynamic_shared() + BARRIERS_OFFSET} {}
    __device__ u32 tile(u32 stage) const { return dynamic_shared() + stage * TileK::BYTES; }
};

// Each consumer has its own ring of Q, and a warp that fills it. So no load waits behind one for another ring.
struct QRing : Pipeline<Q_STAGES> {
    u32 tiles;

    __device__ explicit QRing(int consumer)
        : Pipeline{KvRing().barriers + KvRing::BYTES + consumer * BYTES},
          tiles(dynamic_shared() + Q_OFFSET + consumer * Q_STAGES * TileQ::BYTES) {}
    __device__ u32 tile(u32 stage) const { return tiles + stage * TileQ::BYTES; }
};

__device__ Head kv_head_of(Tile tile, const Problem& problem) {
    u32 head = tile.layer;
    int batch = problem.kv_heads.take_from(head);
    return {batch, int(head)};
}

// region: producer
__device__ void produce_kv(const Schedule& schedule, const Problem& problem, const TensorMap& k, const TensorMap& v) {
    KvRing ring;
    Cursor<STAGES> write;
    auto load = [&](const TensorMap& map, Head head, int step) {  // K and V lie alike: a row for each key
        ring.wait_empty(write);
        load_rows<TileK>(ring.tile(write.stage), map, head, step * TILE_N, ring.expect(write, TileK::BYTES));
        write.advance();
    };

    Head late_head;  // V runs one step behind K, from one tile into the next too
    int late_step = -1;
    Tile tile;
    for (int round = 0; (tile = tile_of(round, schedule, problem)).keys; ++round) {
        Head head = kv_head_of(tile, problem);
#pragma unroll 1
        for (int step = 0; step < tile.steps(); ++step) {
            load(k, head, step);
            if (late_step >= 0) load(v, late_head, late_step);
            late_head = head, late_step = step;
        }
    }
    load(v, late_head, late_step);
}
// endregion

__device__ void produce_q(int consumer, const Schedule& schedule, const Problem& problem, const TensorMap& q) {
    QRing ring(consumer);
    Cursor<Q_STAGES> write;
    Tile tile;
    for (int round = 0; (tile = tile_of(round, schedule, problem)).keys; ++round, write.advance()) {
        Head kv = kv_head_of(tile, problem);
        ring.wait_empty(write);
        u32 barrier = ring.expect(write, TileQ::BYTES);
#pragma unroll 1
        for (int i = 0; i < 4; ++i) {
            Strip strip = strip_of(tile.first_strip + 4 * consumer + i, problem);
            Head head{kv.batch, int(kv.head * problem.group.value + strip.head)};
            load_rows<TileQ>(ring.tile(write.stage) + TileQ::offset(16 * i, 0), q, head, strip.first_query, barrier);
        }
    }
}
