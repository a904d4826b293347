// Weights to 16-bit floats, in registers.
//
// A row is cut into units of 256 values, a unit into four runs, and a run into four pieces of 16. An unpacker is made
// for one run, of a unit in shared memory, and gives each piece as eight words.
#pragma once

#include "../ggml-cuda/vecdotq.cuh"
#include "tuner-gpu.cuh"

namespace tuner {

constexpr int unit_values = 256, run_values = 64, piece_values = 16;

using piece_words = unsigned[8];

template <ggml_type type> struct unpacker;

// `alignment` is what every unit's address has, given rows of whole runs.
template <int bytes, int aligned_to, bool is_one_block = false> struct packed_runs {
    using pair = half2;

    static constexpr int unit_bytes = bytes, alignment = aligned_to;
    // Otherwise a row may end in a part of one.
    static constexpr bool whole_units = is_one_block;
    // Of four neighbouring values, a word has the first and third, or the second and fourth.
    static constexpr bool interleaved = true;

    // Where the unit has one of the piece's four sets of four values.
    static __device__ __forceinline__ int position(int run, int piece, int four) {
        return run * run_values + piece * piece_values + 4 * four;
    }
};

// Below an alignment of 4, it touches up to 3 bytes ahead and 4 behind.
template <int alignment> __device__ __forceinline__ void load_words(const char * bytes, unsigned (&words)[4]) {
    if constexpr (alignment == 16) {
        const uint4 all = *reinterpret_cast<const uint4 *>(bytes);
        words[0] = all.x, words[1] = all.y, words[2] = all.z, words[3] = all.w;
    } else {
        const unsigned   skew = alignment < 4 ? reinterpret_cast<uintptr_t>(bytes) & 3 : 0;
        const unsigned * from = static_cast<const unsigned *>(__builtin_assume_aligned(bytes - skew, alignment < 4 ? 4 : alignment));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            words[i] = alignment < 4 ? __funnelshift_r(from[i], from[i + 1], 8 * skew) : from[i];
        }
    }
}

// 16 bytes that begin 2 bytes into an aligned word.
__device__ __forceinline__ void load_behind_half(const char * word, unsigned (&words)[4]) {
    const unsigned * from = reinterpret_cast<const unsigned *>(word);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        words[i] = __funnelshift_r(from[i], from[i + 1], 16);
    }
}

__device__ __forceinline__ half2 twice(const char * value) {
    return __half2half2(*reinterpret_cast<const half *>(value));
}

__device__ __forceinline__ unsigned masked_into(unsigned value, unsigned mask, unsigned rest) {
#ifdef GGML_USE_HIP
    return (value & mask) | rest;
#else
    // With two constants, the compiler would take two instructions.
    unsigned both;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(both) : "r"(value), "r"(mask), "r"(rest));
    return both;
#endif
}

// Each of `which`'s four nibbles numbers one of the eight bytes.
__device__ __forceinline__ unsigned pick_bytes(unsigned low, unsigned high, unsigned which) {
#ifdef GGML_USE_HIP
    // HIP's __byte_perm goes through memory.
    const unsigned halves = (which | which << 8) & 0x00ff00ff;
    return __builtin_amdgcn_perm(high, low, (halves | halves << 4) & 0x0f0f0f0f);
#else
    return __byte_perm(low, high, which);
#endif
}

// In a float16 of 1024, the low mantissa bits count ones. Gives two of the four bytes, each less `zero`.
__device__ __forceinline__ half2 from_bytes(unsigned bytes, int odd, float zero) {
    return __hsub2(same_bits<half2>(pick_bytes(bytes, 0x64646464, odd ? 0x4341 : 0x4240)), __float2half2_rn(1024.0f + zero));
}

// The same for the bytes' low or high nibbles. In a float16 of 64, it is the fifth bit that counts ones.
__device__ __forceinline__ half2 from_nibbles(unsigned bytes, int odd, bool high, float zero) {
    const unsigned both = masked_into(bytes >> 8 * odd, high ? 0x00f000f0 : 0x000f000f, high ? 0x54005400 : 0x64006400);
    return __hsub2(same_bits<half2>(both), __float2half2_rn((high ? 64.0f : 1024.0f) + zero));
}

// Two of the four bytes, each as the upper half of a float16.
__device__ __forceinline__ unsigned as_upper_bytes(unsigned bytes, int odd) {
    return pick_bytes(bytes, 0, odd ? 0x3414 : 0x2404);
}

// `pair_of` is given which four values, and which two of those.
template <typename F> __device__ __forceinline__ void fill(piece_words & words, F pair_of) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        words[i] = same_bits<unsigned>(pair_of(i / 2, i % 2));
    }
}

// Q4_K and Q5_K, whose layout tuner-wide.cuh describes.
template <bool fifth_bit> struct unpack_k_quant : packed_runs<fifth_bit ? 176 : 144, 16, true> {
    unsigned nibbles[2][4], tops[2][4];
    half2    scales, minimums;

    __device__ __forceinline__ void load(const char * unit, int run) {
        const uint4    head  = *reinterpret_cast<const uint4 *>(unit);
        const unsigned bytes = run % 2 ? 0x4342 : 0x4140;
        const auto     two   = [&](unsigned four) {
            return __hsub2(same_bits<half2>(pick_bytes(four, 0x64646464, bytes)), __float2half2_rn(1024.0f));
        };
        const half2 factors = same_bits<half2>(head.x);
        scales   = __hmul2(two(run < 2 ? head.y & 0x3f3f3f3f : (head.w & 0x0f0f0f0f) | (head.y >> 2 & 0x30303030)),
                           __low2half2(factors));
        minimums = __hmul2(two(run < 2 ? head.z & 0x3f3f3f3f : (head.w >> 4 & 0x0f0f0f0f) | (head.z >> 2 & 0x30303030)),
                           __hneg2(__high2half2(factors)));
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            load_words<16>(unit + (fifth_bit ? 48 : 16) + 32 * run + 16 * side, nibbles[side]);
            if constexpr (fifth_bit) {
                load_words<16>(unit + 16 + 16 * side, tops[side]);
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    tops[side][i] >>= 2 * run;
                }
            }
        }
    }

    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        const int   side = index % 2, high = index / 2;
        const half2 scale   = high ? __high2half2(scales) : __low2half2(scales);
        const half2 minimum = high ? __high2half2(minimums) : __low2half2(minimums);
        fill(words, [&](int i, int odd) {
            if constexpr (fifth_bit) {
                const unsigned five = masked_into(nibbles[side][i] >> 4 * high, 0x0f0f0f0f, tops[side][i] << (4 - high) & 0x10101010);
                return __hfma2(from_bytes(five, odd, 0), scale, minimum);
            } else {
                return __hfma2(from_nibbles(nibbles[side][i], odd, high, 0), scale, minimum);
            }
        });
    }
};

template <> struct unpacker<GGML_TYPE_Q4_K> : unpack_k_quant<false> {};
template <> struct unpacker<GGML_TYPE_Q5_K> : unpack_k_quant<true> {};

// A run is the four pieces that share 16 bytes of bit pairs. Neighbouring lanes begin at different words, and so in
// different banks.
template <> struct unpacker<GGML_TYPE_Q6_K> : packed_runs<sizeof(block_q6_K), 2, true> {
    unsigned       nibbles[2][4], tops[4];
    float          step;
    const int8_t * scales;

    static __device__ __forceinline__ int position(int run, int piece, int four) {
        return run / 2 * 128 + piece * 32 + run % 2 * 16 + (four + run) % 4 * 4;
    }

    __device__ __forceinline__ void load(const char * unit, int run) {
        const unsigned skew = reinterpret_cast<uintptr_t>(unit) & 2;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const auto word = [&](int offset) {
                const unsigned * from = reinterpret_cast<const unsigned *>(unit - skew + run % 2 * 16 + (i + run) % 4 * 4 + offset);
                return __funnelshift_r(from[0], from[1], 8 * skew);
            };
            nibbles[0][i] = word(run / 2 * 64), nibbles[1][i] = word(run / 2 * 64 + 32);
            tops[i] = word(offsetof(block_q6_K, qh) + run / 2 * 32);
        }
        step   = __low2float(twice(unit + offsetof(block_q6_K, d)));
        scales = reinterpret_cast<const int8_t *>(unit + offsetof(block_q6_K, scales)) + run / 2 * 8 + run % 2;
    }

    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        const half2 scale = __float2half2_rn(step * scales[2 * index]);
        fill(words, [&](int i, int odd) {
            const unsigned top = index < 2 ? tops[i] << (4 - 2 * index) : tops[i] >> (2 * index - 4);
            const unsigned six = masked_into(nibbles[index % 2][i] >> index / 2 * 4, 0x0f0f0f0f, top & 0x30303030);
            return __hmul2(from_bytes(six, odd, 32), scale);
        });
    }
};

template <> struct unpacker<GGML_TYPE_Q8_0> : packed_runs<8 * sizeof(block_q8_0), 4> {
    const char * blocks;

    __device__ __forceinline__ void load(const char * unit, int run) { blocks = unit + run * 2 * sizeof(block_q8_0); }

    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        const half2 step = twice(blocks + index / 2 * sizeof(block_q8_0));
        unsigned    quants[4];
        if (index < 2) {
            load_behind_half(blocks + 16 * index, quants);
        } else {
            load_words<4>(blocks + 4 + 16 * index, quants);
        }
        fill(words, [&](int i, int odd) { return __hmul2(from_bytes(quants[i] ^ 0x80808080, odd, 128), step); });
    }
};

// Two blocks of 32 values, each with a step and 16 bytes: the first 16 values in the low nibbles, the rest in the high.
struct nibble_blocks {
    unsigned nibbles[2][4];
    half2    steps[2];

    __device__ __forceinline__ void load(const char * unit, int run) {
        const char * blocks = unit + run * 2 * sizeof(block_q4_0);
        load_behind_half(blocks, nibbles[0]);
        load_words<4>(blocks + sizeof(block_q4_0) + 2, nibbles[1]);
        steps[0] = twice(blocks), steps[1] = twice(blocks + sizeof(block_q4_0));
    }
};

template <> struct unpacker<GGML_TYPE_Q4_0> : packed_runs<8 * sizeof(block_q4_0), 4>, nibble_blocks {
    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        fill(words, [&](int i, int odd) { return __hmul2(from_nibbles(nibbles[index / 2][i], odd, index % 2, 8), steps[index / 2]); });
    }
};

// Behind its step, a block has a word with each value's fifth bit.
template <> struct unpacker<GGML_TYPE_Q5_0> : packed_runs<8 * sizeof(block_q5_0), 4>, nibble_blocks {
    unsigned tops[2];

    __device__ __forceinline__ void load(const char * unit, int run) {
        const char *     blocks = unit + run * 2 * sizeof(block_q5_0);
        const unsigned * words  = reinterpret_cast<const unsigned *>(blocks);
        load_behind_half(blocks + 4, nibbles[0]);
        load_words<4>(blocks + sizeof(block_q5_0) + 6, nibbles[1]);
        tops[0] = __funnelshift_r(words[0], words[1], 16), tops[1] = words[6];
        steps[0] = twice(blocks), steps[1] = twice(blocks + sizeof(block_q5_0));
    }

    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        fill(words, [&](int i, int odd) {
            // The product puts each of four bits into a byte of its own.
            const unsigned top  = (tops[index / 2] >> (index % 2 * 16 + 4 * i) & 0xf) * 0x02040810 & 0x10101010;
            const unsigned five = masked_into(nibbles[index / 2][i] >> index % 2 * 4, 0x0f0f0f0f, top);
            return __hmul2(from_bytes(five, odd, 16), steps[index / 2]);
        });
    }
};

struct looked_up_blocks : nibble_blocks {
    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        fill(words, [&](int i, int odd) {
            const int2 values = get_int_from_table_16(nibbles[index / 2][i], kvalues_iq4nl);
            return __hmul2(from_bytes((index % 2 ? values.y : values.x) ^ 0x80808080, odd, 128), steps[index / 2]);
        });
    }
};

template <> struct unpacker<GGML_TYPE_IQ4_NL> : packed_runs<8 * sizeof(block_iq4_nl), 4>, looked_up_blocks {};

template <> struct unpacker<GGML_TYPE_IQ4_XS> : packed_runs<sizeof(block_iq4_xs), 8, true>, looked_up_blocks {
    __device__ __forceinline__ void load(const char * unit, int run) {
        const uint2 head = *reinterpret_cast<const uint2 *>(unit);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int sub = 2 * run + i, scale = int((head.y >> 4 * sub & 0xf) | (head.x >> (16 + 2 * sub) & 3) << 4) - 32;
            load_words<8>(unit + 8 + 16 * sub, nibbles[i]);
            steps[i] = __float2half2_rn(__low2float(same_bits<half2>(head.x)) * scale);
        }
    }
};

// A small float's bits, moved to where a float16 has its lowest exponents, read as its value times a power of two.
template <> struct unpacker<GGML_TYPE_MXFP4> : packed_runs<8 * sizeof(block_mxfp4), 2>, nibble_blocks {
    __device__ __forceinline__ void load(const char * unit, int run) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const char * block = unit + (2 * run + i) * sizeof(block_mxfp4);
            load_words<1>(block + 1, nibbles[i]);
            steps[i] = __float2half2_rn(__uint_as_float(unsigned(uint8_t(*block)) << 23));
        }
    }

    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        fill(words, [&](int i, int odd) {
            const unsigned top   = nibbles[index / 2][i] << (index % 2 ? 0 : 4);
            const unsigned bytes = masked_into(top, 0x80808080, top >> 3 & 0x0e0e0e0e);
            return __hmul2(__hmul2(same_bits<half2>(as_upper_bytes(bytes, odd)), __float2half2_rn(16384.0f)), steps[index / 2]);
        });
    }
};

// Neighbouring lanes begin at different pieces, and so in different banks.
template <int value_bytes> struct plain_runs : packed_runs<unit_values * value_bytes, 16> {
    const char * values;
    int          run;

    static __device__ __forceinline__ int position(int run, int piece, int four = 0) {
        return run * run_values + (piece + run) % 4 * piece_values + 4 * four;
    }

    __device__ __forceinline__ void load(const char * unit, int own_run) { values = unit, run = own_run; }
};

template <typename Pair> struct unpack_halves : plain_runs<2> {
    using pair = Pair;

    static constexpr bool interleaved = false;

    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        unsigned sides[2][4];
        load_words<16>(values + 2 * position(run, index), sides[0]);
        load_words<16>(values + 2 * position(run, index) + 16, sides[1]);
        fill(words, [&](int i, int odd) { return sides[i / 2][i % 2 * 2 + odd]; });
    }
};

template <> struct unpacker<GGML_TYPE_F16> : unpack_halves<half2> {};
template <> struct unpacker<GGML_TYPE_BF16> : unpack_halves<nv_bfloat162> {};

// Two of four E4M3 floats, each times 2^-8.
__device__ __forceinline__ half2 from_e4m3(unsigned bytes, int odd) {
    const unsigned upper = as_upper_bytes(bytes, odd);
    return same_bits<half2>(masked_into(upper, 0x80008000, upper >> 1 & 0x3f803f80));
}

// Not every llama.cpp has this type, so its kernels name the struct themselves.
struct unpack_e4m3 : plain_runs<1> {
    __device__ __forceinline__ void piece(int index, piece_words & words) const {
        unsigned bytes[4];
        load_words<16>(values + position(run, index), bytes);
        fill(words, [&](int i, int odd) { return __hmul2(from_e4m3(bytes[i], odd), __float2half2_rn(256.0f)); });
    }
};

}  // namespace tuner
