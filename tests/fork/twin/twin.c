#include "twin.h"

#define GGML_COMMON_DECL_C
#include "ggml-common.h"

#include <math.h>

enum { PAIRS = TWIN_HALF / 2 };

static float largest(const float * values, int count) {
    float found = 0;
    for (int i = 0; i < count; ++i) {
        found = fmaxf(found, fabsf(values[i]));
    }
    return found;
}

void twin_quantize(const float * values, void * blocks, int64_t count) {
    for (block_twin * block = blocks; count > 0; count -= QK_TWIN, ++block) {
        int exponent;
        frexpf(largest(values, QK_TWIN) / 7, &exponent);
        block->shift = 7 - exponent;
        for (int half = 0; half < 2; ++half, values += TWIN_HALF) {
            block->steps[half] = 1 + (int) ldexpf(largest(values, TWIN_HALF) / 7, block->shift);
            const float step   = ldexpf(block->steps[half], -block->shift);
            for (int i = 0; i < PAIRS; ++i) {
                block->quants[half * PAIRS + i] = (8 + lroundf(values[i] / step)) | (8 + lroundf(values[i + PAIRS] / step)) << 4;
            }
        }
    }
}

void twin_dequantize(const void * blocks, float * values, int64_t count) {
    for (int64_t at = 0; at < count; ++at) {
        const block_twin * block = (const block_twin *) blocks + at / QK_TWIN;
        const int          half  = at % QK_TWIN / TWIN_HALF;
        const uint8_t      pair  = block->quants[half * PAIRS + at % PAIRS];
        values[at] = ldexpf(((at % TWIN_HALF < PAIRS ? pair & 15 : pair >> 4) - 8) * block->steps[half], -block->shift);
    }
}

void twin_dot_q8_0(int count, float * sum, size_t sum_stride, const void * weights, size_t weight_stride, const void * input,
                   size_t input_stride, int rows) {
    (void) sum_stride, (void) weight_stride, (void) input_stride, (void) rows;
    const block_q8_0 * inputs = input;
    float              total  = 0;
    for (const block_twin * block = weights; count > 0; count -= QK_TWIN, ++block) {
        for (int half = 0; half < 2; ++half, ++inputs) {
            int products = 0;
            for (int i = 0; i < PAIRS; ++i) {
                const uint8_t pair = block->quants[half * PAIRS + i];
                products += ((pair & 15) - 8) * inputs->qs[i] + ((pair >> 4) - 8) * inputs->qs[i + PAIRS];
            }
            total += ldexpf(products * block->steps[half], -block->shift) * ggml_fp16_to_fp32(inputs->d);
        }
    }
    *sum = total;
}
