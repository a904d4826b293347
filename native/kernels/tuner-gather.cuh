// The slots of a product with experts, gathered into tiles that each meet one expert's weights.
#pragma once

#include "tuner-epilogue.cuh"

namespace tuner {

constexpr int most_experts = 1024;

// The shared expert's number is the count of the others, and its slots follow theirs.
struct column_tile {
    int expert, count;
};

struct gathered_slots {
    int *         tile_count;
    column_tile * tiles;
    int *         slots;  // [tile][tile_columns]
};

struct gather_args {
    gathered_slots to;
    routing        route;
    int            experts, shared_slots, tile_columns;
};

// By one block. The order varies from run to run, and no slot's sums depend on it.
__device__ __forceinline__ void gather_by_expert(const gather_args & a) {
    __shared__ int counts[most_experts + 1], places[most_experts + 1], tiles_taken;
    const int      slots     = a.route.slots + a.shared_slots;
    const auto     expert_of = [&](int slot) { return slot < a.route.slots ? a.route.expert(slot) : a.experts; };
    // Most calls have no more slots than threads, and then wait for memory once.
    const int  own       = expert_of(threadIdx.x);
    const auto each_slot = [&](auto visit) {
        if (int(threadIdx.x) < slots) {
            visit(threadIdx.x, own);
        }
#pragma unroll 4
        for (int slot = threadIdx.x + blockDim.x; slot < slots; slot += blockDim.x) {
            visit(slot, expert_of(slot));
        }
    };
    for (int expert = threadIdx.x; expert <= a.experts; expert += blockDim.x) {
        counts[expert] = 0;
    }
    if (threadIdx.x == 0) {
        tiles_taken = 0;
    }
    __syncthreads();
    each_slot([&](int, int expert) { atomicAdd(&counts[expert], 1); });
    __syncthreads();
    for (int expert = threadIdx.x; expert <= a.experts; expert += blockDim.x) {
        const int tiles = divide_up(counts[expert], a.tile_columns), first = tiles ? atomicAdd(&tiles_taken, tiles) : 0;
        places[expert]  = first * a.tile_columns;
        for (int i = 0; i < tiles; ++i) {
            a.to.tiles[first + i] = { expert, min(counts[expert] - i * a.tile_columns, a.tile_columns) };
        }
    }
    __syncthreads();
    each_slot([&](int slot, int expert) { a.to.slots[atomicAdd(&places[expert], 1)] = slot; });
    if (threadIdx.x == 0) {
        *a.to.tile_count = tiles_taken;
    }
}

}  // namespace tuner
