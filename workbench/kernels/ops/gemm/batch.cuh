// Which matrices make each product of a batch. Every array is seen as one stack of equally spaced layers, however
// many batch axes it has: a move along an axis skips some layers, or none if the array is broadcast along it.
// From config.cuh:
//   BATCH_AXES  how many batch axes there are. With none, all of this costs nothing
#pragma once
#include "config.cuh"
#include "schedule.cuh"
#include "tma.cuh"

struct Layers {
    int a, b, c, out;
};

// `Batch` in Python fills the struct.
struct Batch {
    struct {
        Divisor side;
        Layers steps;
    } axes[BATCH_AXES ? BATCH_AXES : 1];  // the fastest first
    int products;

    __device__ Layers at(u32 product) const {
        Layers layers{};
#pragma unroll
        for (int axis = 0; axis < BATCH_AXES; ++axis) {
            auto [side, steps] = axes[axis];
            u32 index = product;
            product = side.take_from(index);
            layers.a += index * steps.a, layers.b += index * steps.b;
            layers.c += index * steps.c, layers.out += index * steps.out;
        }
        return layers;
    }
};

// What TMA loads an operand's tiles from. Without a batch, its map has no third axis.
__device__ inline decltype(auto) layer_of(const TensorMap& map, int index) {
    if constexpr (BATCH_AXES > 0) return Layer{map, index};
    else return map;
}
