// The CPU backend's hook. Included by ggml-cpu.c and repack.cpp, after ggml-cpu-impl.h.
#pragma once

#include "tuner-describe.h"

#include <stdio.h>

#if defined(__AVX512F__)
#    define TUNER_CPU_ARCH "avx512"
#elif defined(__AVX2__)
#    define TUNER_CPU_ARCH "avx2"
#elif defined(__aarch64__) || defined(_M_ARM64)
#    define TUNER_CPU_ARCH "arm64"
#else
#    define TUNER_CPU_ARCH "generic"
#endif

static void tuner_cpu_barrier(void * pool) {
    ggml_barrier((struct ggml_threadpool *) pool);
}

static void tuner_cpu_counter_set(void * pool, int value) {
    ggml_threadpool_chunk_set((struct ggml_threadpool *) pool, value);
}

static int tuner_cpu_counter_add(void * pool, int value) {
    return ggml_threadpool_chunk_add((struct ggml_threadpool *) pool, value);
}

static bool tuner_cpu_describe(struct tuner_call * call, const struct ggml_compute_params * params, struct ggml_tensor * output,
                               enum ggml_type input_type) {
    const struct ggml_tensor * weights = output->src[0];
    const struct ggml_tensor * ids     = output->op == GGML_OP_MUL_MAT_ID ? output->src[2] : NULL;
    if (!ggml_tuner_active() || !tuner_describe(call, output, weights, output->src[1], ids, output)) {
        return false;
    }

    struct tuner_cpu * cpu  = &call->cpu;
    cpu->thread             = params->ith;
    cpu->threads            = params->nth;
    cpu->pool               = params->threadpool;
    cpu->barrier            = tuner_cpu_barrier;
    cpu->counter_set        = tuner_cpu_counter_set;
    cpu->counter_add        = tuner_cpu_counter_add;
    cpu->quantize           = ggml_get_type_traits_cpu(input_type)->from_float;
    cpu->dot                = ggml_get_type_traits_cpu(weights->type)->vec_dot;
    cpu->block_size         = MAX(ggml_blck_size(weights->type), ggml_blck_size(input_type));
    cpu->weight_block_bytes = ggml_row_size(weights->type, cpu->block_size);
    cpu->input_block_bytes  = ggml_row_size(input_type, cpu->block_size);
    return true;
}

// True if a tuned kernel has computed `output`. Every thread of the pool gives the same answer.
static bool tuner_cpu_run(struct tuner_call * call, const struct ggml_compute_params * params, const struct ggml_tensor * output) {
    char target[32];
    snprintf(target, sizeof(target), "cpu-" TUNER_CPU_ARCH "-%d", params->nth);

    // The graph's plan has reserved room for the quantized input, which is all that a CPU kernel may ask for.
    const struct tuner_request request = tuner_matmul_request(target, call);
    const struct tuner_choice  choice  = ggml_tuner_choose(&request, params->ith == 0 ? output->src[0]->name : NULL);
    if (!choice.kernel) {
        return false;
    }
    GGML_ASSERT(choice.workspace_bytes <= params->wsize);
    call->workspace = choice.lent_workspace ? choice.lent_workspace : params->wdata;
    const int error = choice.kernel->launch(call);
    GGML_ASSERT(error == 0);
    return true;
}

static inline bool ggml_tuner_cpu_matmul(const struct ggml_compute_params * params, struct ggml_tensor * output) {
    struct tuner_call call;
    return tuner_cpu_describe(&call, params, output, ggml_get_type_traits_cpu(output->src[0]->type)->vec_dot_type) &&
           tuner_cpu_run(&call, params, output);
}
