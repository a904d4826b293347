// What the mma kernel needs of its input: each column as 16-bit floats in the order that the weights are unpacked in,
// and the slots gathered by expert.
#pragma once

#include "tuner-epilogue.cuh"
#include "tuner-unpack.cuh"

#include <type_traits>

namespace tuner {

constexpr int most_experts = 1024, most_prepare_threads = 1024;

// Slots that one block multiplies by the same weights. The shared expert's number is the count of the others.
struct column_tile {
    int expert, count;
};

struct prepared_input {
    // A unit is [piece][half of the piece][run]. Behind k, a column has zeros.
    uint4 * columns;
    float * factors;   // what each column's sums are to be multiplied by
    int *   arrivals;  // where k is split: for each tile of the output, how many of its blocks have finished

    column_tile * tiles;
    int *         slots;  // [tile][tile_columns]
};

struct prepare_args {
    const float *  input;
    prepared_input to;
    int            k, input_columns, counters;
    routing        route;
    int            experts, shared_slots, tiles, tile_columns;
};

// The order within an expert varies from run to run, and no column's sums depend on it.
__device__ __forceinline__ void gather_by_expert(const prepare_args & a) {
    __shared__ int counts[most_experts + 1], places[most_experts + 1], tiles_taken;
    const int      slots     = a.route.slots + a.shared_slots;
    const auto     expert_of = [&](int slot) { return slot < a.route.slots ? a.route.expert(slot) : a.experts; };
    for (int expert = threadIdx.x; expert <= a.experts; expert += blockDim.x) {
        counts[expert] = 0;
    }
    if (threadIdx.x == 0) {
        tiles_taken = 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int slot = threadIdx.x; slot < slots; slot += blockDim.x) {
        atomicAdd(&counts[expert_of(slot)], 1);
    }
    __syncthreads();
    for (int expert = threadIdx.x; expert <= a.experts; expert += blockDim.x) {
        const int tiles = divide_up(counts[expert], a.tile_columns), first = tiles ? atomicAdd(&tiles_taken, tiles) : 0;
        places[expert]  = first * a.tile_columns;
        for (int i = 0; i < tiles; ++i) {
            a.to.tiles[first + i] = { expert, min(counts[expert] - i * a.tile_columns, a.tile_columns) };
        }
    }
    __syncthreads();
#pragma unroll 4
    for (int slot = threadIdx.x; slot < slots; slot += blockDim.x) {
        a.to.slots[atomicAdd(&places[expert_of(slot)], 1)] = slot;
    }
    for (int tile = tiles_taken + threadIdx.x; tile < a.tiles; tile += blockDim.x) {
        a.to.tiles[tile] = {};
    }
}

template <typename Pair> __device__ __forceinline__ unsigned narrowed(float low, float high) {
    if constexpr (std::is_same_v<Pair, half2>) {
        return same_bits<unsigned>(__floats2half2_rn(low, high));
    } else {
        const auto upper_half = [](float value) { return unsigned(same_bits<uint16_t>(__float2bfloat16(value))); };
        return upper_half(low) | upper_half(high) << 16;
    }
}

__device__ __forceinline__ float largest_in_block(float peak) {
    __shared__ float peaks[most_prepare_threads / 32];
    const auto       among_32 = [](float value) {
#pragma unroll
        for (int mask = 16; mask > 0; mask /= 2) {
            value = fmaxf(value, exchange(value, mask));
        }
        return value;
    };
    peaks[threadIdx.x / 32] = among_32(peak);
    __syncthreads();
    return among_32(threadIdx.x % 32 < blockDim.x / 32 ? peaks[threadIdx.x % 32] : 0.0f);
}

// A block for each column, after one for the experts. A column is scaled by a power of two, to fill float16's range.
template <typename Unpacker> static __global__ void __launch_bounds__(most_prepare_threads) prepare_columns(prepare_args a) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    const int column = int(blockIdx.x) - (a.experts > 0);
    if (column < 0) {
        gather_by_expert(a);
        return;
    }
    for (int i = column * blockDim.x + threadIdx.x; i < a.counters; i += a.input_columns * blockDim.x) {
        a.to.arrivals[i] = 0;
    }

    const int items = divide_up(a.k, unit_values) * (unit_values / 8);
    // Two items at a time, so that their loads are in flight together.
    const auto each_item = [&](auto visit) {
        for (int first = threadIdx.x; first < items; first += 2 * blockDim.x) {
            float4 values[2][2] = {};
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const int item = first + i * blockDim.x;
                const int at   = item / 32 * unit_values + Unpacker::position(item % 4, item / 8 % 4) + item / 4 % 2 * 8;
                if (at < a.k) {
                    const float4 * from = reinterpret_cast<const float4 *>(a.input + int64_t(column) * a.k + at);
                    values[i][0] = from[0], values[i][1] = from[1];
                }
            }
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                visit(first + i * blockDim.x, values[i][0], values[i][1]);
            }
        }
    };

    float peak = 0.0f;
    each_item([&](int, float4 low, float4 high) { peak = fmaxf(peak, fmaxf(largest(low), largest(high))); });
    const int   exponent = max(int(__float_as_uint(largest_in_block(peak)) >> 23), 16);
    const float factor   = __uint_as_float((268 - exponent) << 23);
    if (threadIdx.x == 0) {
        a.to.factors[column] = __uint_as_float((exponent - 14) << 23);
    }
    each_item([&](int item, float4 low, float4 high) {
        const auto word = [&](float4 v, bool second) {
            const float2 two = Unpacker::interleaved ? (second ? make_float2(v.y, v.w) : make_float2(v.x, v.z))
                                                     : (second ? make_float2(v.z, v.w) : make_float2(v.x, v.y));
            return narrowed<typename Unpacker::pair>(two.x * factor, two.y * factor);
        };
        if (item < items) {
            a.to.columns[int64_t(column) * items + item] =
                make_uint4(word(low, false), word(low, true), word(high, false), word(high, true));
        }
    });
}

}  // namespace tuner
