// Dot products for weights that are small floats. Their input stays float32, as it does in upstream's kernel for them.
#pragma once

#include "tuner-quantize.cuh"
#include "tuner-unpack.cuh"

namespace tuner {

struct float_block {
    float4 fours[8];
};

__device__ __forceinline__ float dot_four(float2 low, float2 high, float4 input, float sum) {
    return fmaf(high.y, input.w, fmaf(high.x, input.z, fmaf(low.y, input.y, fmaf(low.x, input.x, sum))));
}

// In place of quantizing, a block copies its input.
__device__ __forceinline__ void put_eight(const eight_floats & values, float_block * to, int item, bool wanted) {
    if (wanted) {
        reinterpret_cast<float4 *>(to)[2 * item] = values.low, reinterpret_cast<float4 *>(to)[2 * item + 1] = values.high;
    }
}

template <int threads, int depth> __device__ __forceinline__ void quantize(const float * from, float_block * to, int n) {
#pragma unroll 2 * depth
    for (int i = threadIdx.x; i < n / 4; i += threads) {
        reinterpret_cast<float4 *>(to)[i] = reinterpret_cast<const float4 *>(from)[i];
    }
}

// Each takes one slice of a block of 32 weights: 16 bytes.
template <bool bfloat> __device__ __forceinline__ float dot_halves(const void * block, const float_block * input, int slice) {
    const uint4 words = static_cast<const uint4 *>(block)[slice];
    const auto  two   = [](unsigned word) {
        return bfloat ? make_float2(__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000))
                      : __half22float2(same_bits<half2>(word));
    };
    const float front = dot_four(two(words.x), two(words.y), input->fours[2 * slice], 0.0f);
    return dot_four(two(words.z), two(words.w), input->fours[2 * slice + 1], front);
}

__device__ __forceinline__ float dot_e4m3(const void * block, const float_block * input, int slice) {
    unsigned words[4];
    load_words<16>(static_cast<const char *>(block) + 16 * slice, words);
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 even = __half22float2(from_e4m3(words[i], 0)), odd = __half22float2(from_e4m3(words[i], 1));
        sum               = dot_four(make_float2(even.x, odd.x), make_float2(even.y, odd.y), input->fours[4 * slice + i], sum);
    }
    return 256.0f * sum;
}

}  // namespace tuner
