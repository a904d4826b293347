// One token of each sequence through a gated delta net, as a hook describes it to a kernel. Strides count floats.
//
// A head's state has a row for each of its values, and a column for each of its keys'. With the decay d = exp(gate):
//     row = d * row + key * beta * (value - d * dot(row, key)),    output = dot(row, query) / sqrt(head_size)
#pragma once

#include "tuner-abi.h"

struct tuner_heads {
    const float * data;
    int64_t       head_stride, sequence_stride;
};

// A sequence's new state may replace any other's old one. The queries', keys' and states' rows are aligned to 16 bytes.
struct tuner_delta_call {
    int head_size, heads, key_heads, sequences;  // head h has the query and key h % key_heads

    struct tuner_heads queries, keys, values;
    const float *      gates;  // [sequence][head]
    const float *      betas;

    const float *   cache;       // [slot][head][row][column]
    const int32_t * slots;       // that each sequence's state is read from. No kernel writes them.
    float *         new_states;  // in neighbouring slots of the same cache
    float *         output;      // [sequence][head][row]

    void *           workspace;
    struct tuner_gpu gpu;
};
