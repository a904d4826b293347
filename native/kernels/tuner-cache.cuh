// A row of the KV cache, eight values at a time: loaded first, and turned into float16 later.
#pragma once

#include "tuner-unpack.cuh"

namespace tuner {

template <ggml_type type> struct cached_eight;

template <> struct cached_eight<GGML_TYPE_F16> {
    static constexpr int bytes_per_32 = 64;

    uint4 all;

    __device__ __forceinline__ void load(const char * row, int eight) { all = reinterpret_cast<const uint4 *>(row)[eight]; }

    __device__ __forceinline__ uint4 halves() const { return all; }
};

// Blocks lie on even addresses only.
__device__ __forceinline__ unsigned load_two_halves(const char * at) {
    const uint16_t * halves = reinterpret_cast<const uint16_t *>(at);
    return halves[0] | unsigned(halves[1]) << 16;
}

// Each of eight bytes less `zero`, times `step`, plus `least`.
__device__ __forceinline__ uint4 scaled_bytes(unsigned low, unsigned high, float zero, half2 step, half2 least) {
    const auto two = [&](unsigned bytes, unsigned which) {
        const half2 whole = __hsub2(same_bits<half2>(pick_bytes(bytes, 0x64646464, which)), __float2half2_rn(1024.0f + zero));
        return same_bits<unsigned>(__hfma2(whole, step, least));
    };
    return make_uint4(two(low, 0x4140), two(low, 0x4342), two(high, 0x4140), two(high, 0x4342));
}

template <> struct cached_eight<GGML_TYPE_Q8_0> {
    static constexpr int bytes_per_32 = sizeof(block_q8_0);

    unsigned low, high;
    half2    step;

    __device__ __forceinline__ void load(const char * row, int eight) {
        const char * block = row + eight / 4 * bytes_per_32;
        step = twice(block), low = load_two_halves(block + 2 + eight % 4 * 8), high = load_two_halves(block + 6 + eight % 4 * 8);
    }

    __device__ __forceinline__ uint4 halves() const { return scaled_bytes(low ^ 0x80808080, high ^ 0x80808080, 128, step, __float2half2_rn(0)); }
};

// A step, perhaps a least value and a word of fifth bits, and 16 bytes whose low nibbles are the first 16 values.
template <bool has_least, bool fifth_bit> struct cached_nibbles {
    static constexpr int head_bytes = 2 + 2 * has_least + 4 * fifth_bit, bytes_per_32 = head_bytes + 16;

    unsigned low, high, tops, shift;
    half2    step, least;

    __device__ __forceinline__ void load(const char * row, int eight) {
        const char * block = row + eight / 4 * bytes_per_32;
        step = twice(block), least = has_least ? twice(block + 2) : __float2half2_rn(0);
        low = load_two_halves(block + head_bytes + eight % 2 * 8), high = load_two_halves(block + head_bytes + 4 + eight % 2 * 8);
        tops = fifth_bit ? uint8_t(block[head_bytes - 4 + eight % 4]) : 0, shift = eight / 2 % 2 * 4;
    }

    __device__ __forceinline__ uint4 halves() const {
        // The product puts each of four bits into a byte of its own.
        const auto whole = [&](unsigned nibbles, unsigned four) { return (nibbles >> shift & 0x0f0f0f0f) | (fifth_bit ? four * 0x02040810 & 0x10101010 : 0); };
        return scaled_bytes(whole(low, tops & 0xf), whole(high, tops >> 4), has_least ? 0 : fifth_bit ? 16 : 8, step, least);
    }
};

template <> struct cached_eight<GGML_TYPE_Q4_0> : cached_nibbles<false, false> {};
template <> struct cached_eight<GGML_TYPE_Q4_1> : cached_nibbles<true, false> {};
template <> struct cached_eight<GGML_TYPE_Q5_0> : cached_nibbles<false, true> {};
template <> struct cached_eight<GGML_TYPE_Q5_1> : cached_nibbles<true, true> {};

// Of one head.
template <ggml_type type, int head_size> struct cached_row {
    static constexpr int bytes = head_size * cached_eight<type>::bytes_per_32 / 32;
    static constexpr int alignment = bytes % 16 == 0 ? 16 : bytes % 8 == 0 ? 8 : bytes % 4 == 0 ? 4 : 2;
};

}  // namespace tuner
