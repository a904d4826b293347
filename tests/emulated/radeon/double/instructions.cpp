// The instructions that LLVM has intrinsics for, but for the matrix cores'.
#include "waves.h"

#include <bit>
#include <cmath>

namespace {

void dot4(slot * s, const slot & a, bool a_signed, const slot & b, bool b_signed, const slot & sum, const slot & clamp) {
    if (clamp.get<uint8_t>() & 1) {
        fail("the double has no dot product that clamps");
    }
    uint32_t total = sum.get<uint32_t>();
    for (int i = 0; i < 4; ++i) {
        total += (a_signed ? a.get<int8_t>(i) : a.get<uint8_t>(i)) * (b_signed ? b.get<int8_t>(i) : b.get<uint8_t>(i));
    }
    s->set(total);
}

void ballot(wave_slots wave) {
    uint64_t mask = 0;
    for (int lane = 0; lane < 64; ++lane) {
        mask |= uint64_t(wave[lane] && wave[lane][1].get<uint8_t>() & 1) << lane;
    }
    for (slot * s : wave) {
        s ? s->set(mask) : void();
    }
}

void count_below(slot * s, uint32_t lanes_below) {
    s->set(std::popcount(s[1].get<uint32_t>() & lanes_below) + s[2].get<uint32_t>());
}

}  // namespace

// The address counts bytes and wraps round the wave. A lane that does not take part gives 0.
INSTRUCTION(ds_bpermute) {
    meet(s, site, [](wave_slots wave) {
        const unsigned lanes = card::played().lanes;
        for (unsigned lane = 0; lane < lanes; ++lane) {
            if (slot * own = wave[lane]) {
                const slot * from = wave[own[1].get<uint32_t>() / 4 & (lanes - 1)];
                own->set(from ? from[2].get<uint32_t>() : 0);
            }
        }
    });
}

INSTRUCTION(ballot_i32) { meet(s, site, ballot); }
INSTRUCTION(ballot_i64) { meet(s, site, ballot); }

INSTRUCTION(wave_barrier) { meet(s, site, [](wave_slots) {}); }

INSTRUCTION(mbcnt_lo) { count_below(s, uint32_t((uint64_t(1) << own_lane()) - 1)); }
INSTRUCTION(mbcnt_hi) { count_below(s, uint32_t(((uint64_t(1) << own_lane()) - 1) >> 32)); }

INSTRUCTION(sdot4) { dot4(s, s[1], true, s[2], true, s[3], s[4]); }
INSTRUCTION(sudot4) { dot4(s, s[2], s[1].get<uint8_t>() & 1, s[4], s[3].get<uint8_t>() & 1, s[5], s[6]); }

// Selectors 0 to 7 are the bytes of the second operand and then the first, 8 to 11 the signs of their halves, 12 is zero.
INSTRUCTION(perm) {
    const uint64_t both = uint64_t(s[1].get<uint32_t>()) << 32 | s[2].get<uint32_t>();
    for (int i = 0; i < 4; ++i) {
        const int pick = s[3].get<uint8_t>(i);
        s->set<uint8_t>(pick < 8 ? both >> 8 * pick : pick < 12 ? 0xff * (both >> (16 * (pick - 8) + 15) & 1) : pick == 12 ? 0 : 0xff, i);
    }
}

// CDNA3's form of E4M3: the exponent's bias is 8, and NaN stands in the place of -0.
INSTRUCTION(cvt_f32_fp8) {
    if (strcmp(card::played().arch, "gfx942") != 0) {
        fail("the double has only CDNA3's FP8");
    }
    const int   bits = s[1].get<uint8_t>(s[2].get<int>()), exponent = bits >> 3 & 15, fraction = bits & 7;
    const float size = exponent ? std::ldexp(8.0f + fraction, exponent - 11) : std::ldexp(float(fraction), -10);
    s->set(bits == 0x80 ? NAN : bits & 0x80 ? -size : size);
}

INSTRUCTION(rcp_f32) { s->set(1 / s[1].get<float>()); }
INSTRUCTION(rsq_f32) { s->set(1 / std::sqrt(s[1].get<float>())); }
INSTRUCTION(sqrt_f32) { s->set(std::sqrt(s[1].get<float>())); }
INSTRUCTION(exp2_f32) { s->set(std::exp2(s[1].get<float>())); }
INSTRUCTION(log_f32) { s->set(std::log2(s[1].get<float>())); }

// A device's printf and its failed assertions begin with this.
INSTRUCTION(readfirstlane_i32) { fail("a kernel prints, as upstream's do where they have no code for the card"); }

// It counts its readings, and no time.
INSTRUCTION(s_memtime) {
    static uint64_t readings = 0;
    s->set(++readings);
}

INSTRUCTION(sched_group_barrier) {}
