// A matmul, as a hook describes it to a kernel.
#pragma once

#include "tuner-abi.h"

enum tuner_operand {
    TUNER_GATE          = 1 << 0,
    TUNER_BIAS          = 1 << 1,
    TUNER_GATE_BIAS     = 1 << 2,
    TUNER_SCALE         = 1 << 3,
    TUNER_GATE_SCALE    = 1 << 4,
    TUNER_SHARED_EXPERT = 1 << 5,
    TUNER_EXPERT_INPUTS = 1 << 6,  // each used expert has its own input row
    TUNER_NORM          = 1 << 8,  // each column of the input is divided by its RMS, and multiplied by `norm`
};

#define TUNER_MOST_SIBLINGS 3

struct tuner_problem {
    const char * op;
    const char * type;
    int64_t      rows;
    int64_t      k;
    int64_t      batch_min;  // in a call, both ends are the batch size
    int64_t      batch_max;
    int32_t      experts;
    int32_t      experts_used;
    const char * glu;
    uint32_t     operands;
    int32_t      precision_sum;
    int32_t      precision_input;
    const char * siblings;  // like +q4_K.1024+q6_K.1024, or null
};

enum tuner_family { TUNER_FAMILY_MMVQ, TUNER_FAMILY_MMQ_FEW, TUNER_FAMILY_MMQ };

struct tuner_span {
    const char * data;
    int64_t      bytes;
};

// Upstream's routines, for the call that `context` stands for. They run on its stream.
struct tuner_services {
    // The next `values` weights from `from` on, as float16.
    void (*dequantize)(void * context, const void * from, void * to, int64_t values);
    // output = factors[0] * weights * input + factors[1] * output over `rows` rows: float16 operands, float32 sums.
    // `factors` is in device memory. Under HIP it is not read, and they are 1 and 0.
    void (*gemm)(void * context, const void * weights, const void * input, float * output, int rows, const float * factors);
    // Quantizes the input for MMQ. With experts it also sorts the slots by expert, into tiles of `tile_width`.
    void (*prepare_mmq)(void * context, int tile_width, void * input, int32_t * input_order, int32_t * output_order, void * tiles);
    bool (*family_serves)(void * context, int family);
    void (*family_run)(void * context, int family);
    // The weights of the dense matmuls that follow this one in the graph, in order. Gives how many, up to `most`.
    int (*upcoming_weights)(void * context, struct tuner_span * spans, int most);
};

// On the CPU every thread of the pool makes the same call, with its own `thread`.
struct tuner_cpu {
    int    thread;
    int    threads;
    void * pool;
    void (*barrier)(void * pool);
    void (*counter_set)(void * pool, int value);
    int (*counter_add)(void * pool, int value);
    void (*quantize)(const float * from, void * to, int64_t n);
    void (*dot)(int n, float * out, size_t, const void * weights, size_t, const void * input, size_t, int rows);
    int64_t block_size;  // values in the smallest span that both formats can be cut at
    size_t  weight_block_bytes;
    size_t  input_block_bytes;
};

// A further matrix that multiplies the same input. Its output overlaps nothing.
struct tuner_sibling {
    const char * type;
    int64_t      rows;
    size_t       row_bytes;
    const void * weights;
    float *      output;
};

// Every tensor is contiguous; weights and input are 16-byte aligned. The output may overlap the input.
struct tuner_call {
    struct tuner_problem problem;

    const void *    weights;
    const void *    gate;
    size_t          row_bytes;
    const float *   input;
    const int32_t * ids;
    int64_t         ids_stride;
    const float *   bias;
    const float *   gate_bias;
    const float *   scale;
    const float *   gate_scale;
    float           glu_limit;
    float *         output;
    const void *    shared_weights;
    const void *    shared_gate;
    float *         shared_output;
    const float *   norm;
    float           norm_epsilon;

    struct tuner_sibling siblings[TUNER_MOST_SIBLINGS];
    int                  sibling_count;

    void *           workspace;
    struct tuner_gpu gpu;
    struct tuner_cpu cpu;
};

// A slot is one column of the output: a token or, with experts, one of a token's experts.
static inline int64_t tuner_slots(const struct tuner_problem * p) {
    return p->batch_max * (p->experts ? p->experts_used : 1);
}

static inline int64_t tuner_input_columns(const struct tuner_problem * p) {
    return p->operands & TUNER_EXPERT_INPUTS ? tuner_slots(p) : p->batch_max;
}

static inline bool tuner_output_overlaps_input(const struct tuner_call * call) {
    const struct tuner_problem * p = &call->problem;
    return call->output < call->input + p->k * tuner_input_columns(p) && call->input < call->output + p->rows * tuner_slots(p);
}
