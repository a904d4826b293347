// The RMS norm ahead of a matmul, done while its input is made ready.
#pragma once

#include "tuner-floats.cuh"

namespace tuner {

__device__ __forceinline__ float4 times(float4 a, float4 b, float factor = 1.0f) {
    return make_float4(a.x * factor * b.x, a.y * factor * b.y, a.z * factor * b.z, a.w * factor * b.w);
}

__device__ __forceinline__ float squares_of(float4 v) {
    return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
}

// Each becomes its sum over the block, whose threads are a multiple of 32. A kernel calls it once.
template <int count> __device__ __forceinline__ void sum_over_block(float (&values)[count], int threads) {
    __shared__ float parts[count][32];
#pragma unroll
    for (int i = 0; i < count; ++i) {
        if (const float part = lane_sum<32>(values[i]); threadIdx.x % 32 == 0) {
            parts[i][threadIdx.x / 32] = part;
        }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < count; ++i) {
        values[i] = lane_sum<32>(int(threadIdx.x % 32) < threads / 32 ? parts[i][threadIdx.x % 32] : 0.0f);
    }
}

struct input_norm {
    const float * weights;
    float         epsilon;

    static input_norm of(const tuner_call & call) { return { call.norm, call.norm_epsilon }; }

    __device__ __forceinline__ float factor(float squares, int k) const { return rsqrtf(squares / k + epsilon); }

    // With all threads of the block.
    __device__ __forceinline__ float factor_of(const float * column, int k) const {
        float squares[1] = {};
#pragma unroll 4
        for (int i = threadIdx.x; i < k / 4; i += blockDim.x) {
            squares[0] += squares_of(reinterpret_cast<const float4 *>(column)[i]);
        }
        sum_over_block(squares, blockDim.x);
        return factor(squares[0], k);
    }
};

// All `threads` of a block normalize up to `columns` columns. Each keeps its first values in registers between the sum
// and the scaling, and reads the others again.
template <int threads, int columns> class normalizer {
public:
    // It reads only weights, and need not wait for the kernel ahead.
    __device__ __forceinline__ void begin(const input_norm & own, int k) {
        norm = own, items = k / values_per_quantizer;
#pragma unroll
        for (int i = 0; i < held; ++i) {
            weights[i] = eight_floats::at(norm.weights, clamped(i * threads));
        }
    }

    template <typename Block> __device__ __forceinline__ void finish(const float * from, Block * to, int live) const {
        const auto   values_at = [&](int column, int first) { return eight_floats::at(from, min(column, live - 1) * items + clamped(first)); };
        const auto   squares   = [&](const eight_floats & v, int first) { return inside(first) ? squares_of(v.low) + squares_of(v.high) : 0.0f; };
        eight_floats kept_values[held ? held : 1][columns];
        float        sums[columns] = {};
#pragma unroll
        for (int i = 0; i < held * columns; ++i) {
            kept_values[i / columns][i % columns] = values_at(i % columns, i / columns * threads);
        }
#pragma unroll 2
        for (int first = held * threads; first < items; first += threads) {
#pragma unroll
            for (int column = 0; column < columns; ++column) {
                sums[column] += squares(values_at(column, first), first);
            }
        }
#pragma unroll
        for (int i = 0; i < held * columns; ++i) {
            sums[i % columns] += squares(kept_values[i / columns][i % columns], i / columns * threads);
        }
        sum_over_block(sums, threads);

        const auto put = [&](const eight_floats & v, const eight_floats & w, int column, int first) {
            const float factor = norm.factor(sums[column], items * values_per_quantizer);
            put_eight({ times(v.low, w.low, factor), times(v.high, w.high, factor) }, to, column * items + first + threadIdx.x, inside(first) && column < live);
        };
#pragma unroll
        for (int i = 0; i < held * columns; ++i) {
            if (i / columns * threads < items) {
                put(kept_values[i / columns][i % columns], weights[i / columns], i % columns, i / columns * threads);
            }
        }
        for (int first = held * threads; first < items; first += threads) {
            const eight_floats w = eight_floats::at(norm.weights, clamped(first));
#pragma unroll
            for (int column = 0; column < columns; ++column) {
                put(values_at(column, first), w, column, first);
            }
        }
    }

private:
    static constexpr int held = columns > 2 ? 0 : columns == 1 && threads <= 512 ? 2 : 1;

    __device__ __forceinline__ bool inside(int first) const { return first + int(threadIdx.x) < items; }

    __device__ __forceinline__ int clamped(int first) const { return min(first + int(threadIdx.x), items - 1); }

    input_norm   norm;
    int          items;
    eight_floats weights[held ? held : 1];
};

constexpr int normalize_threads = 512;

// A block for each column.
template <typename Block> static __global__ void __launch_bounds__(normalize_threads) normalize_input(const float * from, Block * to, input_norm norm, int k) {
    let_next_kernel_start();
    normalizer<normalize_threads, 1> normalize;
    normalize.begin(norm, k);
    wait_for_previous_kernel();
    normalize.finish(from + blockIdx.x * k, to + blockIdx.x * (k / QK8_1), 1);
}

}  // namespace tuner
