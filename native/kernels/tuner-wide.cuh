// Dot products that do the work of several neighbouring vec_dot calls at once, with wider loads and with the block's
// scales decoded once. Compilers do not find this by themselves. Any other pair of type and `slices` calls vec_dot.
#pragma once

#include "../ggml-cuda/vecdotq.cuh"
#include "tuner-gpu.cuh"

namespace tuner {

// `parts` is the number of threads that share a weight block.
template <ggml_type type, int parts> struct wide {
    static constexpr bool exists = false;
};

// Two q8_1 blocks from an even index, which puts them on an 8-byte boundary.
struct input_pair {
    int words[2 * sizeof(block_q8_1) / sizeof(int)];

    __device__ __forceinline__ explicit input_pair(const block_q8_1 * first) {
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const int2 two   = reinterpret_cast<const int2 *>(first)[i];
            words[2 * i]     = two.x;
            words[2 * i + 1] = two.y;
        }
    }

    __device__ __forceinline__ int head(int block) const { return words[9 * block]; }

    __device__ __forceinline__ int quants(int block, int word) const { return words[9 * block + 1 + word]; }
};

__device__ __forceinline__ float2 halves(int word) {
    half2 both;
    memcpy(&both, &word, sizeof(word));
    return __half22float2(both);
}

__device__ __forceinline__ int word_of(const int4 & v, int i) {
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

// Q4_K and Q5_K: 16 bytes of scales, for Q5_K 32 bytes of fifth bits, then four runs of 32 bytes.
// A run holds two sub-blocks, one in the low nibbles and one in the high.
template <bool fifth_bit, int parts> struct wide_k_quant {
    static constexpr bool exists = true;
    static constexpr int  loads  = 8 / parts;

    static __device__ __forceinline__ float dot(const void * weights, const block_q8_1 * input, unsigned part) {
        const int4 *   block = static_cast<const int4 *>(weights);
        const unsigned run   = part * loads / 2;
        const unsigned side  = part * loads % 2;
        const int4     head  = block[0];

        // Six-bit scales and minimums: sub-blocks 0 to 3 have whole bytes, 4 to 7 a nibble and those bytes' top bits.
        const unsigned a = head.y, b = head.z, c = head.w, shift = 16 * (run % 2);
        const unsigned scales = (run < 2 ? a & 0x3f3f3f3f : (c & 0x0f0f0f0f) | (a >> 2 & 0x30303030)) >> shift;
        const unsigned mins   = (run < 2 ? b & 0x3f3f3f3f : (c >> 4 & 0x0f0f0f0f) | (b >> 2 & 0x30303030)) >> shift;

        const input_pair pair(input + 2 * run);
        int              sums[2] = {};
#pragma unroll
        for (int load = 0; load < loads; ++load) {
            const int4 nibbles = block[(fifth_bit ? 3 : 1) + part * loads + load];
            const int4 tops    = fifth_bit ? block[1 + side + load] : int4{};
#pragma unroll
            for (int i = 0; i < 4; ++i) {
#pragma unroll
                for (int sub = 0; sub < 2; ++sub) {
                    int quants = word_of(nibbles, i) >> 4 * sub & 0x0f0f0f0f;
                    if constexpr (fifth_bit) {
                        quants |= (word_of(tops, i) >> (2 * run + sub) & 0x01010101) << 4;
                    }
                    const int other = loads == 2 ? pair.quants(sub, 4 * load + i)
                                                 : reinterpret_cast<const int *>(input[2 * run + sub].qs)[4 * side + i];
                    sums[sub]       = ggml_cuda_dp4a(quants, other, sums[sub]);
                }
            }
        }

        float scaled = 0.0f, offset = 0.0f;
#pragma unroll
        for (int sub = 0; sub < 2; ++sub) {
            const float2 step_and_sum = halves(pair.head(sub));
            scaled += step_and_sum.x * float(sums[sub] * int(scales >> 8 * sub & 0xff));
            // Where two threads share a run, each takes one sub-block's minimum.
            offset += (loads == 2 || side == sub ? step_and_sum.y : 0.0f) * float(mins >> 8 * sub & 0xff);
        }
        const float2 factors = halves(head.x);
        return factors.x * scaled - factors.y * offset;
    }
};

template <> struct wide<GGML_TYPE_Q4_K, 4> : wide_k_quant<false, 4> {};
template <> struct wide<GGML_TYPE_Q4_K, 8> : wide_k_quant<false, 8> {};
template <> struct wide<GGML_TYPE_Q5_K, 4> : wide_k_quant<true, 4> {};
template <> struct wide<GGML_TYPE_Q5_K, 8> : wide_k_quant<true, 8> {};

// 16 bytes from a 2-byte boundary. It touches up to 2 bytes ahead of them, in the same word, and up to 4 behind.
__device__ __forceinline__ int4 unaligned_int4(const char * bytes) {
    const unsigned   skew  = reinterpret_cast<uintptr_t>(bytes) & 2;
    const unsigned * words = reinterpret_cast<const unsigned *>(bytes - skew);
    const auto       word  = [&](int i) { return int(__funnelshift_r(words[i], words[i + 1], 8 * skew)); };
    return { word(0), word(1), word(2), word(3) };
}

// Q6_K: 128 bytes of nibbles, 64 of bit pairs, 16 scales and a step. Each half of the block has four runs of 32 values.
// Runs 0 and 2 share 32 bytes of nibbles, runs 1 and 3 the next 32, and all four the same 32 bytes of pairs.
// A thread takes 16 values, which have one scale, from two runs or from all four.
template <int parts> struct wide_q6_k {
    static constexpr bool exists = true;
    static constexpr int  loads  = 8 / parts;

    static __device__ __forceinline__ float dot(const void * weights, const block_q8_1 * input, unsigned part) {
        const auto &   block = *static_cast<const block_q6_K *>(weights);
        const unsigned upper = part / (parts / 2), side = part % 2;
        const int4     pairs = unaligned_int4(reinterpret_cast<const char *>(block.qh) + 32 * upper + 16 * side);
        float          total = 0.0f;
#pragma unroll
        for (int load = 0; load < loads; ++load) {
            const unsigned odd = loads == 2 ? load : part / 2 % 2;
            const int4 nibbles = unaligned_int4(reinterpret_cast<const char *>(block.ql) + 64 * upper + 32 * odd + 16 * side);
#pragma unroll
            for (int high = 0; high < 2; ++high) {
                const unsigned     run   = odd + 2 * high;
                const block_q8_1 & other = input[4 * upper + run];
                int                sum   = 0;
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    // In a byte's top six bits, and with the highest one flipped, a quant reads as 4 * (quant - 32).
                    const unsigned low = word_of(nibbles, i), top = word_of(pairs, i);
                    const unsigned quants =
                        ((high ? low >> 2 : low << 2) & 0x3c3c3c3c) | ((top << (6 - 2 * run) & 0xc0c0c0c0) ^ 0x80808080);
                    sum = ggml_cuda_dp4a(quants, reinterpret_cast<const int *>(other.qs)[4 * side + i], sum);
                }
                total += __low2float(other.ds) * float(sum * block.scales[8 * upper + 2 * run + side]);
            }
        }
        return 0.25f * __half2float(block.d) * total;
    }
};

template <> struct wide<GGML_TYPE_Q6_K, 4> : wide_q6_k<4> {};
template <> struct wide<GGML_TYPE_Q6_K, 8> : wide_q6_k<8> {};

// A float16 step and `n` words of quants, on a 2-byte boundary: n aligned words and one half word, never a byte more.
template <int n> struct stepped_block {
    float step;
    int   quants[n];

    __device__ __forceinline__ explicit stepped_block(const void * block) {
        const char *   bytes = static_cast<const char *>(block);
        const unsigned skew  = reinterpret_cast<uintptr_t>(block) & 2;
        unsigned       words[n + 1];
#pragma unroll
        for (int i = 0; i < n; ++i) {
            words[i] = reinterpret_cast<const unsigned *>(bytes + skew)[i];
        }
        words[n] = *reinterpret_cast<const unsigned short *>(skew ? bytes : bytes + 4 * n);
        step     = halves(skew ? words[n] : words[0]).x;
#pragma unroll
        for (int i = 0; i < n; ++i) {
            quants[i] = __funnelshift_r(words[i], words[i + 1], skew ? 0 : 16);
        }
    }
};

template <> struct wide<GGML_TYPE_Q4_0, 1> {
    static constexpr bool exists = true;

    static __device__ __forceinline__ float dot(const void * weights, const block_q8_1 * input, unsigned) {
        const stepped_block<4> block(weights);
        const int *            other = reinterpret_cast<const int *>(input->qs);
        int                    sum   = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            sum = ggml_cuda_dp4a(block.quants[i] & 0x0f0f0f0f, other[i], sum);
            sum = ggml_cuda_dp4a(block.quants[i] >> 4 & 0x0f0f0f0f, other[i + 4], sum);
        }
        const float2 step_and_sum = __half22float2(input->ds);
        return block.step * (step_and_sum.x * sum - 8.0f * step_and_sum.y);
    }
};

template <> struct wide<GGML_TYPE_Q8_0, 1> {
    static constexpr bool exists = true;

    static __device__ __forceinline__ float dot(const void * weights, const block_q8_1 * input, unsigned) {
        const stepped_block<8> block(weights);
        int                    sum = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            sum = ggml_cuda_dp4a(block.quants[i], reinterpret_cast<const int *>(input->qs)[i], sum);
        }
        return block.step * __low2float(input->ds) * sum;
    }
};

// A sum of products whose weights are nibbles that index kvalues_iq4nl.
class looked_up_sum {
public:
    // The low nibbles meet the inputs in `lows`, and the high ones those in `highs`.
    __device__ __forceinline__ void add(unsigned nibbles, int lows, int highs) {
#ifdef GGML_USE_HIP
        const int2 values = get_int_from_table_16(nibbles, kvalues_iq4nl);
        plus              = ggml_cuda_dp4a(values.y, highs, ggml_cuda_dp4a(values.x, lows, plus));
#else
        // The table's first eight values are negative and the others positive. Their magnitudes are summed apart,
        // which spares choosing between the two, and the inputs are put in the nibbles' order, once for all rows.
        const unsigned * table = reinterpret_cast<const unsigned *>(kvalues_iq4nl);
#    pragma unroll
        for (int shift = 0; shift < 32; shift += 16) {
            const int other = __byte_perm(lows, highs, shift ? 0x7362 : 0x5140);
            minus = ggml_cuda_dp4a(pick(~table[0] + 0x01010101, ~table[1] + 0x01010101, nibbles >> shift), other, minus);
            plus  = ggml_cuda_dp4a(pick(table[2], table[3], (nibbles ^ 0x88888888) >> shift), other, plus);
        }
#endif
    }

    __device__ __forceinline__ int value() const { return plus - minus; }

private:
#ifndef GGML_USE_HIP
    // Four of eight bytes, by the lowest four nibbles. An index from 8 on gives a byte's sign, which here is 0.
    static __device__ __forceinline__ int pick(unsigned first, unsigned second, unsigned indices) {
        int picked;
        asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(first), "r"(second), "r"(indices));
        return picked;
    }
#endif

    int plus = 0, minus = 0;
};

// IQ4_XS: 8 bytes of scales, then eight sub-blocks of 16 bytes of nibbles. A thread takes one or two.
template <int parts> struct wide_iq4_xs {
    static constexpr bool exists = true;
    static constexpr int  subs   = 8 / parts;

    static __device__ __forceinline__ float dot(const void * weights, const block_q8_1 * input, unsigned part) {
        const int2 *     block = static_cast<const int2 *>(weights);
        const int2       head  = block[0];
        const unsigned   first = subs * part;
        const unsigned   lows = unsigned(head.y) >> 4 * first, highs = unsigned(head.x) >> (16 + 2 * first);
        const input_pair pair(input + first / 2 * 2);
        float            total = 0.0f;
#pragma unroll
        for (int sub = 0; sub < subs; ++sub) {
            const int *   other = subs == 2 ? pair.words + 9 * sub : reinterpret_cast<const int *>(input + first);
            const int2    front = block[1 + 2 * (first + sub)], back = block[2 + 2 * (first + sub)];
            const int4    nibbles = { front.x, front.y, back.x, back.y };
            looked_up_sum sum;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                sum.add(word_of(nibbles, i), other[1 + i], other[5 + i]);
            }
            const int scale = int((lows >> 4 * sub & 0xf) | (highs >> 2 * sub & 3) << 4) - 32;
            total += halves(other[0]).x * float(sum.value() * scale);
        }
        return halves(head.x).x * total;
    }
};

template <> struct wide<GGML_TYPE_IQ4_XS, 4> : wide_iq4_xs<4> {};
template <> struct wide<GGML_TYPE_IQ4_XS, 8> : wide_iq4_xs<8> {};

}  // namespace tuner
