// Weights to float16 with 16-byte stores, for the types where upstream's conversion is far from the memory's speed.
#pragma once

#include "tuner-gpu.cuh"

#include <cstring>

namespace tuner {

constexpr int dequantize_threads = 256, dequantizers_per_block = 16;

// Eight quants, one to a byte, become factor * quant + offset.
__device__ __forceinline__ void store_eight(half * to, uint2 quants, float factor, float offset) {
    half2 pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const unsigned two = (i < 2 ? quants.x : quants.y) >> 16 * (i % 2);
        pairs[i] = __floats2half2_rn(fmaf(float(two & 0xff), factor, offset), fmaf(float(two >> 8 & 0xff), factor, offset));
    }
    int4 all;
    memcpy(&all, pairs, sizeof(all));
    *reinterpret_cast<int4 *>(to) = all;
}

__device__ __forceinline__ uint2 bits(uint2 words, int shift, unsigned mask) {
    return make_uint2(words.x >> shift & mask, words.y >> shift & mask);
}

// Each of a block's 16 threads takes eight bytes of nibbles: eight values of one sub-block, and eight of another.
__device__ __forceinline__ void dequantize_part(const block_q4_K & block, int part, half * to) {
    const uint2  nibbles = reinterpret_cast<const uint2 *>(block.qs)[part];
    const float2 factors = __half22float2(block.dm);
#pragma unroll
    for (int high = 0; high < 2; ++high) {
        const int       sub = part / 4 * 2 + high;
        const uint8_t * s   = block.scales + sub % 4;
        const int       scale   = sub < 4 ? s[0] & 63 : (s[8] & 15) | s[0] >> 6 << 4;
        const int       minimum = sub < 4 ? s[4] & 63 : s[8] >> 4 | s[4] >> 6 << 4;
        store_eight(to + 32 * sub + 8 * (part % 4), bits(nibbles, 4 * high, 0x0f0f0f0f), factors.x * scale, -factors.y * minimum);
    }
}

__device__ __forceinline__ void dequantize_part(const block_q6_K & block, int part, half * to) {
    const auto eight_bytes = [](const uint8_t * at) {
        const uint16_t * halves = reinterpret_cast<const uint16_t *>(at);
        return make_uint2(halves[0] | unsigned(halves[1]) << 16, halves[2] | unsigned(halves[3]) << 16);
    };
    const int   side = part / 8, place = part % 8;
    const uint2 nibbles = eight_bytes(block.ql + 8 * part), tops = eight_bytes(block.qh + 32 * side + 8 * (place % 4));
#pragma unroll
    for (int high = 0; high < 2; ++high) {
        const int   first  = 128 * side + 64 * high + 8 * place;
        const uint2 low    = bits(nibbles, 4 * high, 0x0f0f0f0f);
        const uint2 top    = bits(tops, 4 * high + 2 * (place / 4), 0x03030303);
        const float factor = __half2float(block.d) * block.scales[first / 16];
        store_eight(to + first, make_uint2(low.x | top.x << 4, low.y | top.y << 4), factor, -32.0f * factor);
    }
}

template <typename Block>
static __global__ void __launch_bounds__(dequantize_threads) dequantize_blocks(const void * from, half * to, int64_t blocks) {
    wait_for_previous_kernel();
    const int64_t block = (int64_t(blockIdx.x) * dequantize_threads + threadIdx.x) / dequantizers_per_block;
    if (block < blocks) {
        dequantize_part(static_cast<const Block *>(from)[block], threadIdx.x % dequantizers_per_block, to + block * QK_K);
    }
}

inline int dequantize(const tuner_call & call, const void * from, half * to, int64_t values) {
    const auto is = [&](const char * type) { return std::strcmp(call.problem.type, type) == 0; };
    if (!is("q4_K") && !is("q6_K")) {
        call.gpu.upstream->dequantize(call.gpu.context, from, to, values);
        return 0;
    }
    const int64_t blocks = values / QK_K;
    return launch(call.gpu, is("q4_K") ? dequantize_blocks<block_q4_K> : dequantize_blocks<block_q6_K>,
                  unsigned(divide_up<int64_t>(blocks * dequantizers_per_block, dequantize_threads)), dequantize_threads, 0,
                  from, to, blocks);
}

}  // namespace tuner
