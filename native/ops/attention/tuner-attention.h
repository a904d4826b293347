// Attention over a cache, as a hook describes it to a kernel. Strides are in bytes.
#pragma once

#include "tuner-abi.h"

// llama.cpp pads the cells that a step looks at to a multiple of this.
#define TUNER_DEPTH_STEP 256

enum tuner_attention_family { TUNER_ATTENTION_VECTOR, TUNER_ATTENTION_TILE, TUNER_ATTENTION_MMA };

// A row is a token of the queries or the mask, or a cell of the cache.
struct tuner_strided {
    const char * data;
    int64_t      row, head, sequence;
};

struct tuner_attention_call {
    const char * key_type;
    const char * value_type;
    int          head_size, heads, kv_heads;
    int          tokens, sequences, depth;
    float        scale;

    struct tuner_strided queries;  // float32
    struct tuner_strided keys, values;
    struct tuner_strided mask;           // float16, added to the scaled logits
    bool                 constant_mask;  // no kernel of this graph writes it, or `cells`
    const int32_t *      cells;          // if not null, [sequence][depth]: the cache's row for each column of the mask
    const float *        sinks;          // if not null, a logit for each head that has no value
    float *              output;         // [sequence][token][head][head_size], and it overlaps nothing

    void *           workspace;
    struct tuner_gpu gpu;
    void (*run_family)(void * context, int family);
};
