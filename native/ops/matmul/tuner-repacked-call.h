// A matmul over experts that ggml's CPU backend has repacked, with several rows interleaved.
#pragma once

#include "tuner-matmul.h"

// One more of tuner_operand's bits. A call that has it is the start of a tuner_repacked_call.
enum { TUNER_REPACKED = 1 << 7 };

// output[column * stride + row], for `rows` that are whole groups.
typedef void (*tuner_repacked_product)(int k, float * output, size_t stride, const void * weights, const void * input,
                                       int columns, int rows);

struct tuner_repacked_call {
    struct tuner_call      call;
    int                    group_rows;
    tuner_repacked_product by_one;    // a column from cpu.quantize
    tuner_repacked_product by_fours;  // columns from quantize_four
    void (*quantize_four)(const float * from, void * to, int64_t columns, int64_t k);
};
