// Weights to signed bytes with their steps, in registers, as NVIDIA's integer matrix instructions take them.
//
// A run of tuner-unpack.cuh is two groups of 32 values. Four lanes share a row: each has four neighbouring values from
// either side of a group.
#pragma once

#include "tuner-unpack.cuh"

namespace tuner {

constexpr int group_values = 32;

// One unit of a row in shared memory.
template <int alignment> struct packed_unit {
    const char * aligned;
    int          skew;  // below an alignment of 4

    __device__ __forceinline__ packed_unit(const char * memory, int at) :
        aligned(memory + (alignment < 4 ? at & ~3 : at)), skew(alignment < 4 ? at & 2 : 0) {}

    __device__ __forceinline__ packed_unit from(int offset) const { return { aligned, skew + offset }; }

    template <typename T> __device__ __forceinline__ T value(int offset) const { return *reinterpret_cast<const T *>(aligned + skew + offset); }

    __device__ __forceinline__ float step(int offset) const { return __half2float(value<half>(offset)); }

    // One of the words from `offset` on. It may touch the four bytes behind it.
    __device__ __forceinline__ unsigned word(int offset, int index) const {
        const unsigned * words = reinterpret_cast<const unsigned *>(aligned + ((skew + offset) & ~3)) + index;
        return alignment >= 4 && offset % 4 == 0 ? words[0] : __funnelshift_r(words[0], words[1], 8 * ((skew + offset) & 3));
    }
};

// A lane's part of a group. A value is its byte times the step, less the group's minimum in a type that has one.
struct byte_group {
    unsigned sides[2];
    float    steps[2];  // the second only where the sides have their own
};

// The bits that `mask` leaves of each byte are a number with its middle at the top bit. This makes it a signed one.
__device__ __forceinline__ unsigned centred(unsigned bytes, unsigned mask) {
    return (bytes & mask) ^ 0x80808080;
}

template <ggml_type type> struct as_bytes;

template <ggml_type type> struct byte_layout {
    static constexpr int  unit_bytes = unpacker<type>::unit_bytes, alignment = unpacker<type>::alignment;
    static constexpr bool whole_units = unpacker<type>::whole_units, has_minimums = false, steps_by_side = false;

    using unit = packed_unit<alignment>;
};

// Q4_K and Q5_K, whose layout tuner-wide.cuh describes.
template <bool fifth_bit> struct k_quant_bytes : byte_layout<fifth_bit ? GGML_TYPE_Q5_K : GGML_TYPE_Q4_K> {
    static constexpr bool has_minimums = true;

    // Of the group `index` among the first four, or the last. `upper` takes the minimums in place of the scales.
    static __device__ __forceinline__ float six_bits(const uint4 & head, bool upper, bool last, int index) {
        const unsigned own  = upper ? head.z : head.y;
        const unsigned four = last ? (head.w >> 4 * upper & 0x0f0f0f0f) | (own >> 2 & 0x30303030) : own & 0x3f3f3f3f;
        return float(uint8_t(four >> 8 * index));
    }

    static __device__ __forceinline__ byte_group group(const packed_unit<16> & row, int run, int second, int lane) {
        const uint4 head = row.value<uint4>(0);
        byte_group  own  = { {}, { __low2float(same_bits<half2>(head.x)) * six_bits(head, false, run >= 2, run % 2 * 2 + second) } };
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            own.sides[side] = row.word((fifth_bit ? 48 : 16) + 32 * run + 16 * side, lane) >> 4 * second & 0x0f0f0f0f;
            if constexpr (fifth_bit) {
                const unsigned tops = row.word(16 + 16 * side, lane);
                const int      bit  = 2 * run + second;
                own.sides[side] |= (bit < 4 ? tops << (4 - bit) : tops >> (bit - 4)) & 0x10101010;
            }
        }
        return own;
    }

    static __device__ __forceinline__ float minimum(const packed_unit<16> & row, bool last, int index) {
        const uint4 head = row.value<uint4>(0);
        return __high2float(same_bits<half2>(head.x)) * six_bits(head, true, last, index);
    }
};

template <> struct as_bytes<GGML_TYPE_Q4_K> : k_quant_bytes<false> {};
template <> struct as_bytes<GGML_TYPE_Q5_K> : k_quant_bytes<true> {};

// Two runs share 64 bytes of nibbles and 32 of bit pairs.
template <> struct as_bytes<GGML_TYPE_Q6_K> : byte_layout<GGML_TYPE_Q6_K> {
    static constexpr bool steps_by_side = true;

    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const float step = row.step(offsetof(block_q6_K, d)) / 4;
        byte_group  own;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const unsigned nibbles = row.word(run / 2 * 64 + second * 32 + side * 16, lane);
            const unsigned tops    = row.word(offsetof(block_q6_K, qh) + run / 2 * 32 + side * 16, lane) << (6 - run % 2 * 4 - 2 * second);
            own.sides[side] = masked_into(run % 2 ? nibbles >> 2 : nibbles << 2, 0x3c3c3c3c, centred(tops, 0xc0c0c0c0));
            own.steps[side] = step * row.value<int8_t>(offsetof(block_q6_K, scales) + 4 * run + 2 * second + side);
        }
        return own;
    }
};

// In the types with blocks of 32 values, `row.from` gives a run, which is two of them.

template <> struct as_bytes<GGML_TYPE_Q8_0> : byte_layout<GGML_TYPE_Q8_0> {
    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const unit blocks = row.from(run * 2 * sizeof(block_q8_0));
        const int  at     = second * sizeof(block_q8_0);
        return { { blocks.word(at + 2, lane), blocks.word(at + 18, lane) }, { blocks.step(at) } };
    }
};

template <> struct as_bytes<GGML_TYPE_Q4_0> : byte_layout<GGML_TYPE_Q4_0> {
    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const unit     blocks  = row.from(run * 2 * sizeof(block_q4_0));
        const int      at      = second * sizeof(block_q4_0);
        const unsigned nibbles = blocks.word(at + 2, lane);
        return { { centred(nibbles << 4, 0xf0f0f0f0), centred(nibbles, 0xf0f0f0f0) }, { blocks.step(at) / 16 } };
    }
};

template <> struct as_bytes<GGML_TYPE_Q5_0> : byte_layout<GGML_TYPE_Q5_0> {
    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const unit     blocks = row.from(run * 2 * sizeof(block_q5_0));
        const int      at     = second * sizeof(block_q5_0);
        const unsigned tops = blocks.word(at + 2, 0) >> 4 * lane, nibbles = blocks.word(at + 6, lane);
        // The product puts each of four bits at the top of a byte of its own.
        const auto five = [](unsigned bits, unsigned four) { return masked_into(four, 0x78787878, centred((bits & 0xf) * 0x10204080, 0x80808080)); };
        return { { five(tops, nibbles << 3), five(tops >> 16, nibbles >> 1) }, { blocks.step(at) / 8 } };
    }
};

__device__ __forceinline__ byte_group looked_up(unsigned nibbles, const int8_t * table, float step) {
    const int2 values = get_int_from_table_16(nibbles, table);
    return { { unsigned(values.x), unsigned(values.y) }, { step } };
}

template <> struct as_bytes<GGML_TYPE_IQ4_NL> : byte_layout<GGML_TYPE_IQ4_NL> {
    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const unit blocks = row.from(run * 2 * sizeof(block_iq4_nl));
        const int  at     = second * sizeof(block_iq4_nl);
        return looked_up(blocks.word(at + 2, lane), kvalues_iq4nl, blocks.step(at));
    }
};

template <> struct as_bytes<GGML_TYPE_MXFP4> : byte_layout<GGML_TYPE_MXFP4> {
    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const unit blocks = row.from(run * 2 * sizeof(block_mxfp4));
        const int  at     = second * sizeof(block_mxfp4);
        return looked_up(blocks.word(at + 1, lane), kvalues_mxfp4, __uint_as_float(unsigned(blocks.value<uint8_t>(at)) << 23) / 2);
    }
};

template <> struct as_bytes<GGML_TYPE_IQ4_XS> : byte_layout<GGML_TYPE_IQ4_XS> {
    static __device__ __forceinline__ byte_group group(const unit & row, int run, int second, int lane) {
        const uint2 head  = row.value<uint2>(0);
        const int   index = 2 * run + second, scale = int((head.y >> 4 * index & 0xf) | (head.x >> (16 + 2 * index) & 3) << 4) - 32;
        return looked_up(row.word(8 + 16 * index, lane), kvalues_iq4nl, __low2float(same_bits<half2>(head.x)) * scale);
    }
};

}  // namespace tuner
