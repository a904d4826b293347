// The int8 kernel on a wave of 32 lanes, with NVIDIA's instructions spelled out as its PTX manual lays them out.
#pragma once

#include "tuner-copies.cuh"

#define TUNER_INT8_DEVICE_CODE
#define ampere_mma_available(cc) true
#define __syncwarp()

namespace tuner {

constexpr float sum_origin = 12582912.0f;

__device__ __forceinline__ void copy_16_bytes_if(bool wanted, char * to, int offset, const char * from) {
    if (wanted) {
        copy_16_bytes(to + offset, from);
    }
}

// `add` is given which of the lane's sums, a word of its row, and that of its column.
template <typename F> __device__ __forceinline__ void each_pair_of_words(unsigned upper, unsigned lower, unsigned column, F add) {
    const int own = threadIdx.x % 32;
#pragma unroll 1
    for (int lane = 0; lane < 4; ++lane) {
        const unsigned rows[]    = { __shfl(upper, own / 4 * 4 + lane), __shfl(lower, own / 4 * 4 + lane) };
        const unsigned columns[] = { __shfl(column, own % 4 * 8 + lane), __shfl(column, own % 4 * 8 + 4 + lane) };
        for (int i = 0; i < 4; ++i) {
            add(i, rows[i / 2], columns[i % 2]);
        }
    }
}

__device__ __noinline__ void add_bytes(float (&sums)[4], unsigned upper, unsigned lower, unsigned column) {
    each_pair_of_words(upper, lower, column, [&](int i, int x, int y) { sums[i] = __int_as_float(ggml_cuda_dp4a(x, y, __float_as_int(sums[i]))); });
}

__device__ __forceinline__ void multiply_bytes(float (&sums)[4], unsigned upper, unsigned lower, unsigned column) {
    sums[0] = sums[1] = sums[2] = sums[3] = sum_origin;
    add_bytes(sums, upper, lower, column);
}

__device__ __forceinline__ void multiply_bytes(float (&sums)[4], const unsigned (&upper)[2], const unsigned (&lower)[2], uint2 column) {
    multiply_bytes(sums, upper[0], lower[0], column.x);
    add_bytes(sums, upper[1], lower[1], column.y);
}

__device__ __noinline__ void add_products(float (&sums)[4], const unsigned (&upper)[2], const unsigned (&lower)[2], uint2 column) {
    const auto add = [&](int i, unsigned x, unsigned y) { sums[i] += __uint_as_float(x & ~0x1fff) * __uint_as_float(y & ~0x1fff); };
    each_pair_of_words(upper[0], lower[0], column.x, add);
    each_pair_of_words(upper[1], lower[1], column.y, add);
}

}  // namespace tuner

#include "tuner-int8.cuh"
