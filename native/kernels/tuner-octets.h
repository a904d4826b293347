// Products of one column with the layouts that ggml repacks to for AVX2. A block has eight rows, eight bytes of each in
// turn. So a vector holds four rows, and multiplies them by the same eight inputs: no weight changes its lane.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#if defined(_MSC_VER) && !defined(__clang__)
#    define TUNER_AVX2
#else
#    define TUNER_AVX2 __attribute__((target("avx2,fma,f16c")))
#endif

namespace tuner::octets {

template <typename T> inline T read(const char * from) {
    T value;
    std::memcpy(&value, from, sizeof(value));
    return value;
}

TUNER_AVX2 inline __m128i half_vector(const char * from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i *>(from));
}

TUNER_AVX2 inline __m256i eight_inputs(const char * from) {
    return _mm256_set1_epi64x(read<int64_t>(from));
}

struct nibbles {
    __m256i low, high;

    TUNER_AVX2 explicit nibbles(const char * from) {
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(from)), mask = _mm256_set1_epi8(15);
        low  = _mm256_and_si256(bytes, mask);
        high = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), mask);
    }
};

// From two sums for each of rows 0 to 3, and of rows 4 to 7.
TUNER_AVX2 inline __m256 by_row(const __m256i (&pairs)[2]) {
    return _mm256_cvtepi32_ps(_mm256_permute4x64_epi64(_mm256_hadd_epi32(pairs[0], pairs[1]), 0xd8));
}

struct q4_K {
    static constexpr int values = 256, bytes = 1152, input_bytes = 292;

    // Of two sub-blocks, one in each half: the rows' eight scales, and their eight minima.
    TUNER_AVX2 static __m256i six_bit_factors(const char * from) {
        const __m256i packed = _mm256_set_m128i(half_vector(from + 12), half_vector(from));
        const __m256i low    = _mm256_srlv_epi32(_mm256_shuffle_epi32(packed, 0x98), _mm256_setr_epi32(0, 0, 0, 4, 0, 0, 0, 4));
        const __m256i high   = _mm256_srli_epi32(_mm256_shuffle_epi32(packed, 0x50), 2);
        return _mm256_or_si256(_mm256_and_si256(low, _mm256_set1_epi64x(0x0f0f0f0f3f3f3f3f)),
                               _mm256_and_si256(high, _mm256_set1_epi64x(0x3030303000000000)));
    }

    // Bytes `4 * half` and the three after it, each as four words.
    TUNER_AVX2 static __m256i spread(__m128i scales, int half) {
        const __m256i picks = _mm256_setr_epi64x(0, 0x0001000100010001, 0x0002000200020002, 0x0003000300030003);
        return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(scales), _mm256_add_epi16(picks, _mm256_set1_epi16(short(0x8000 + 4 * half))));
    }

    // What the minima of two sub-blocks take from each row.
    TUNER_AVX2 static __m256i offsets_of(__m128i first, __m128i second, const char * input, int pair) {
        const __m256i totals = _mm256_castsi128_si256(_mm_hadd_epi16(half_vector(input + 260), half_vector(input + 276)));
        return _mm256_madd_epi16(_mm256_cvtepu8_epi16(_mm_unpackhi_epi8(first, second)),
                                 _mm256_permutevar8x32_epi32(totals, _mm256_set1_epi32(pair)));
    }

    TUNER_AVX2 static __m256 scaled(__m256 sums, __m256 dots, __m256i offsets, const char * block, const char * input) {
        const __m256 own = _mm256_fnmadd_ps(_mm256_cvtph_ps(half_vector(block + 16)), _mm256_cvtepi32_ps(offsets),
                                            _mm256_mul_ps(_mm256_cvtph_ps(half_vector(block)), dots));
        return _mm256_fmadd_ps(own, _mm256_set1_ps(read<float>(input)), sums);
    }

    TUNER_AVX2 static __m256 added(__m256 sums, const char * block, const char * input) {
        __m256i dots[2] = {}, offsets = {};
        for (int pair = 0; pair < 4; ++pair) {
            const __m256i factors = six_bit_factors(block + 32 + 24 * pair);
            const __m128i first = _mm256_castsi256_si128(factors), second = _mm256_extracti128_si256(factors, 1);
            offsets = _mm256_add_epi32(offsets, offsets_of(first, second, input, pair));

            __m256i low[2] = {}, high[2] = {};
            for (int step = 0; step < 4; ++step) {
                const char * inputs = input + 4 + 64 * pair + 8 * step;
                for (int half = 0; half < 2; ++half) {
                    const nibbles weights(block + 128 + 256 * pair + 64 * step + 32 * half);
                    low[half]  = _mm256_add_epi16(low[half], _mm256_maddubs_epi16(weights.low, eight_inputs(inputs)));
                    high[half] = _mm256_add_epi16(high[half], _mm256_maddubs_epi16(weights.high, eight_inputs(inputs + 32)));
                }
            }
            for (int half = 0; half < 2; ++half) {
                dots[half] = _mm256_add_epi32(dots[half], _mm256_add_epi32(_mm256_madd_epi16(low[half], spread(first, half)),
                                                                           _mm256_madd_epi16(high[half], spread(second, half))));
            }
        }
        return scaled(sums, by_row(dots), offsets, block, input);
    }
};

// Blocks of 32 whose nibbles stand for `Type::table()`. With `small`, a row's products fit in 16 bits.
template <typename Type, int scale_bytes, bool small> struct looked_up {
    static constexpr int values = 32, bytes = 8 * scale_bytes + 128, input_bytes = 34;

    TUNER_AVX2 static __m256i products(__m256i indices, __m256i inputs) {
        const __m256i weights = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(Type::table()), indices);
        const __m256i words   = _mm256_maddubs_epi16(_mm256_abs_epi8(inputs), _mm256_sign_epi8(weights, inputs));
        return small ? words : widened(words);
    }

    TUNER_AVX2 static __m256i widened(__m256i words) { return _mm256_madd_epi16(words, _mm256_set1_epi16(1)); }

    TUNER_AVX2 static __m256i sum(__m256i a, __m256i b) { return small ? _mm256_add_epi16(a, b) : _mm256_add_epi32(a, b); }

    TUNER_AVX2 static __m256 scales(const char * block) { return _mm256_cvtph_ps(half_vector(block)); }

    TUNER_AVX2 static __m256 scaled(__m256 sums, __m256 dots, const char * block, const char * input) {
        const __m256 input_scale = _mm256_cvtph_ps(_mm_set1_epi16(read<short>(input)));
        return _mm256_fmadd_ps(dots, _mm256_mul_ps(Type::scales(block), input_scale), sums);
    }

    TUNER_AVX2 static __m256 added(__m256 sums, const char * block, const char * input) {
        __m256i dots[2];
        for (int half = 0; half < 2; ++half) {
            const nibbles first(block + 8 * scale_bytes + 32 * half), second(block + 8 * scale_bytes + 32 * half + 64);
            const __m256i all = sum(sum(products(first.low, eight_inputs(input + 2)), products(second.low, eight_inputs(input + 10))),
                                    sum(products(first.high, eight_inputs(input + 18)), products(second.high, eight_inputs(input + 26))));
            dots[half]        = small ? widened(all) : all;
        }
        return scaled(sums, by_row(dots), block, input);
    }
};

struct q4_0 : looked_up<q4_0, 2, true> {
    TUNER_AVX2 static __m128i table() { return _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1); }
};

struct iq4_nl : looked_up<iq4_nl, 2, false> {
    TUNER_AVX2 static __m128i table() { return _mm_setr_epi8(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113); }
};

// The table has E2M1's values doubled, so the scale is 2 to the power of its byte less 128.
struct mxfp4 : looked_up<mxfp4, 1, true> {
    TUNER_AVX2 static __m128i table() { return _mm_setr_epi8(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12); }

    TUNER_AVX2 static __m256 scales(const char * block) {
        const __m256i exponents = _mm256_cvtepu8_epi32(half_vector(block));
        const __m256i normal    = _mm256_slli_epi32(_mm256_sub_epi32(exponents, _mm256_set1_epi32(1)), 23);
        const __m256i subnormal = _mm256_sllv_epi32(_mm256_set1_epi32(1 << 21), exponents);
        return _mm256_castsi256_ps(_mm256_blendv_epi8(normal, subnormal, _mm256_cmpgt_epi32(_mm256_set1_epi32(2), exponents)));
    }
};

// `streams` times `groups` groups of eight rows. Each stream reads its own stretch of memory, and asks for the bytes that
// lie `ahead` of each block as it comes to it: a burst of such requests would stall the core.
template <typename Type, int streams, int ahead>
TUNER_AVX2 void multiply(int blocks, float * output, const char * weights, const char * input, int64_t groups) {
    for (int64_t group = 0; group < groups; ++group) {
        __m256 sums[streams] = {};
        for (int at = 0; at < blocks; ++at) {
            for (int stream = 0; stream < streams; ++stream) {
                const char * block = weights + ((stream * groups + group) * blocks + at) * Type::bytes;
                for (int line = 0; ahead && line < Type::bytes; line += 64) {
                    _mm_prefetch(block + ahead + line, _MM_HINT_T0);
                }
                sums[stream] = Type::added(sums[stream], block, input + at * Type::input_bytes);
            }
        }
        for (int stream = 0; stream < streams; ++stream) {
            _mm256_storeu_ps(output + 8 * (stream * groups + group), sums[stream]);
        }
    }
}

}  // namespace tuner::octets
