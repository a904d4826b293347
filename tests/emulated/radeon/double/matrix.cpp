// The matrix cores: D = A B + C, of 16 rows and 16 columns.
//
// The layouts are AMD's, from its matrix instruction calculator (RDNA3, CDNA) and its guide to RDNA4's matrix cores.
// In all three, lane l has a part of A's row l % 16, of B's column l % 16, and of that column of C and D.
#include "waves.h"

#include <bit>
#include <type_traits>

namespace {

enum class family {
    rdna3,  // All of k in a lane, and the wave's halves must be the same. A lane has every second row of D.
    rdna4,  // Half of k in each half of the wave, and eight neighbouring rows.
    cdna,   // A quarter of k in each quarter of the wave, and four neighbouring rows.
};

struct bf16 {
    uint16_t bits;

    operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

// The template's `a`, `b` and `c` are the operands' slots.
template <family kind, typename Value, typename Result, int k, int a = 1, int b = 2, int c = 3, int half = 0>
void multiply(wave_slots wave) {
    using Sum = std::conditional_t<std::is_integral_v<Result>, Result, float>;
    // RDNA3 gives each result 32 bits, of which a float16 takes one `half`. The other stays C's.
    constexpr int apart = kind == family::rdna3 ? 4 / sizeof(Result) : 1;
    constexpr int lanes = kind == family::cdna ? 64 : 32, held = kind == family::rdna3 ? k : k * 16 / lanes, sums = 256 / lanes;
    Sum           rows[16][k], columns[k][16], products[16][16] = {};
    for (int lane = 0; lane < lanes; ++lane) {
        if (!wave[lane] || lanes != card::played().lanes) {
            fail("a matrix instruction needs all %d lanes of a wave", lanes);
        }
        for (const int operand : { a, b }) {
            if (kind == family::rdna3 && memcmp(&wave[lane][operand], &wave[lane % 16][operand], k * sizeof(Value))) {
                fail("the halves of a wave give RDNA3's matrix instruction different operands");
            }
        }
        for (int i = 0, first = lane / 16 * held % k; i < held; ++i) {
            rows[lane % 16][first + i]    = Sum(wave[lane][a].get<Value>(i));
            columns[first + i][lane % 16] = Sum(wave[lane][b].get<Value>(i));
        }
    }
    for (int row = 0; row < 16; ++row) {
        for (int i = 0; i < k; ++i) {
            for (int column = 0; column < 16; ++column) {
                products[row][column] += rows[row][i] * columns[i][column];
            }
        }
    }
    for (int lane = 0; lane < lanes; ++lane) {
        for (int i = 0; i < sums; ++i) {
            const int row = kind == family::rdna3 ? 2 * i + lane / 16 : lane / 16 * sums + i;
            for (int part = 0; part < apart; ++part) {
                const Result before = wave[lane][c].get<Result>(apart * i + part);
                wave[lane]->set(part == half ? Result(before + products[row][lane % 16]) : before, apart * i + part);
            }
        }
    }
}

// Each of A and B comes after a flag that says whether it is signed.
template <family kind> void wmma_bytes(slot * s, int site) {
    if (!(s[1].get<uint8_t>() & s[3].get<uint8_t>() & 1)) {
        fail("the double multiplies only signed bytes");
    }
    meet(s, site, multiply<kind, int8_t, int32_t, 16, 2, 4, 5>);
}

template <family kind> void wmma_halves(slot * s, int site) {
    const bool upper = kind == family::rdna3 && s[4].get<uint8_t>() & 1;
    meet(s, site, upper ? multiply<kind, _Float16, _Float16, 16, 1, 2, 3, 1> : multiply<kind, _Float16, _Float16, 16>);
}

template <typename Value, typename Sum, int k> void mfma(slot * s, int site) {
    if (s[4].get<int>() || s[5].get<int>() || s[6].get<int>()) {
        fail("the double has no broadcasts between MFMA's blocks or lanes");
    }
    meet(s, site, multiply<family::cdna, Value, Sum, k>);
}

}  // namespace

INSTRUCTION(wmma_f32_16x16x16_f16_v8f32_v16f16) { meet(s, site, multiply<family::rdna3, _Float16, float, 16>); }
INSTRUCTION(wmma_f32_16x16x16_bf16_v8f32_v16i16) { meet(s, site, multiply<family::rdna3, bf16, float, 16>); }
INSTRUCTION(wmma_f16_16x16x16_f16_v16f16_v16f16) { wmma_halves<family::rdna3>(s, site); }
INSTRUCTION(wmma_i32_16x16x16_iu8_v8i32_v4i32) { wmma_bytes<family::rdna3>(s, site); }

INSTRUCTION(wmma_f32_16x16x16_f16_v8f32_v8f16) { meet(s, site, multiply<family::rdna4, _Float16, float, 16>); }
INSTRUCTION(wmma_f32_16x16x16_bf16_v8f32_v8i16) { meet(s, site, multiply<family::rdna4, bf16, float, 16>); }
INSTRUCTION(wmma_f16_16x16x16_f16_v8f16_v8f16) { wmma_halves<family::rdna4>(s, site); }
INSTRUCTION(wmma_i32_16x16x16_iu8_v8i32_v2i32) { wmma_bytes<family::rdna4>(s, site); }

INSTRUCTION(mfma_f32_16x16x16f16) { mfma<_Float16, float, 16>(s, site); }
INSTRUCTION(mfma_f32_16x16x16bf16_1k) { mfma<bf16, float, 16>(s, site); }
INSTRUCTION(mfma_i32_16x16x32_i8) { mfma<int8_t, int32_t, 32>(s, site); }
