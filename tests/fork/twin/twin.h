// A made-up weight type: 64 values of 4 bits, in two halves with a step each. No type of upstream's has its size.
#pragma once

#include "ggml.h"

#define QK_TWIN 64
#define QR_TWIN 2
#define QI_TWIN (QK_TWIN / (4 * QR_TWIN))
#define TWIN_HALF (QK_TWIN / 2) /* as many values as an input block has */
#define TWIN_QUANT_BYTES \
    (QK_TWIN / QR_TWIN)

// A value is (quant - 8) * step / 2^shift. Byte i of a half holds its values i and i + 16.
typedef struct {
    uint8_t quants[TWIN_QUANT_BYTES];
    uint8_t steps[2];
    uint8_t shift;
} block_twin;

#ifndef __cplusplus
_Static_assert(sizeof(block_twin) == TWIN_QUANT_BYTES + 3 * sizeof(uint8_t), "block_twin is padded");

GGML_API void twin_quantize(const float * values, void * blocks, int64_t count);
GGML_API void twin_dequantize(const void * blocks, float * values, int64_t count);
GGML_API void twin_dot_q8_0(int count, float * sum, size_t, const void * weights, size_t, const void * input, size_t, int);
#endif
