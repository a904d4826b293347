// Turns a ggml matmul into a tuner_call. Shared by the CPU hook (C) and the GPU hook (C++).
#pragma once

#include "ggml.h"
#include "tuner-matmul.h"
#include "tuner-table.h"

#include <stdio.h>
#include <string.h>

// Where ggml keeps a matmul's options in op_params. Trees that lack an option leave its slot zero.
enum { TUNER_PARAM_PRECISION_SUM = 0, TUNER_PARAM_HINT = 1, TUNER_PARAM_PRECISION_INPUT = 3 };

static inline bool tuner_is_plain(const struct ggml_tensor * tensor) {
    return ggml_is_contiguous(tensor) && (uintptr_t) tensor->data % 16 == 0;
}

// Quantized weights, or a model's own small floats. The KV cache has those too, and is always a view.
static inline bool tuner_is_tunable(const struct ggml_tensor * weights) {
    return ggml_is_quantized(weights->type) ||
           (ggml_type_size(weights->type) <= 2 && !weights->view_src && weights->op == GGML_OP_NONE && weights->ne[0] % 32 == 0);
}

// False for what no record may serve: strided, broadcast, hinted or float32 matmuls,
// and those whose input or output a 32-bit index cannot cover.
static inline bool tuner_describe(struct tuner_call * call, const struct ggml_tensor * matmul,
                                  const struct ggml_tensor * weights, const struct ggml_tensor * input,
                                  const struct ggml_tensor * ids, struct ggml_tensor * output) {
    const bool broadcast = weights->ne[3] != 1 || input->ne[3] != 1 ||
                           (ids ? input->ne[1] != 1 && input->ne[1] != ids->ne[0] : weights->ne[2] != 1);
    if (!tuner_is_tunable(weights) || input->type != GGML_TYPE_F32 || output->type != GGML_TYPE_F32 ||
        broadcast || !tuner_is_plain(weights) || !tuner_is_plain(input) || !ggml_is_contiguous(output) ||
        matmul->op_params[TUNER_PARAM_HINT] != 0 || ggml_nelements(input) > INT32_MAX || ggml_nelements(output) > INT32_MAX) {
        return false;
    }

    memset(call, 0, sizeof(*call));
    struct tuner_problem * problem = &call->problem;
    problem->op              = ids ? "mul_mat_id" : "mul_mat";
    problem->type            = ggml_type_name(weights->type);
    problem->rows            = weights->ne[1];
    problem->k               = weights->ne[0];
    // A recurrent layer has its tokens by sequence.
    problem->batch_min       = ids ? input->ne[2] : input->ne[1] * input->ne[2];
    problem->batch_max       = problem->batch_min;
    problem->glu             = "none";
    problem->precision_sum   = matmul->op_params[TUNER_PARAM_PRECISION_SUM];
    problem->precision_input = matmul->op_params[TUNER_PARAM_PRECISION_INPUT];
    if (ids) {
        problem->experts      = (int32_t) weights->ne[2];
        problem->experts_used = (int32_t) ids->ne[0];
        problem->operands     = input->ne[1] > 1 ? TUNER_EXPERT_INPUTS : 0;
        call->ids             = (const int32_t *) ids->data;
        call->ids_stride      = (int64_t) (ids->nb[1] / sizeof(int32_t));
    }
    call->weights   = weights->data;
    call->row_bytes = weights->nb[1];
    call->input     = (const float *) input->data;
    call->output    = (float *) output->data;
    return true;
}

static inline void tuner_matmul_spell(const void * call, char * text, size_t room) {
    static const char * const    names[] = { "gate",          "bias",          "gate_bias", "scale", "gate_scale",
                                             "shared_expert", "expert_inputs", "repacked",  "norm" };
    const struct tuner_problem * p       = &((const struct tuner_call *) call)->problem;
    char                         operands[96] = "none";
    for (int bit = 0, used = 0; bit < (int) (sizeof(names) / sizeof(*names)); ++bit) {
        if (p->operands >> bit & 1) {
            used += snprintf(operands + used, sizeof(operands) - used, "%s%s", used ? "+" : "", names[bit]);
        }
    }
    snprintf(text, room, "%s-%s-%lldx%lld%s-b%lld.%lld-e%d.%d-%s-%s-p%d.%d", p->op, p->type, (long long) p->rows, (long long) p->k,
             p->siblings ? p->siblings : "", (long long) p->batch_min, (long long) p->batch_max, p->experts, p->experts_used,
             p->glu, operands, p->precision_sum, p->precision_input);
}

static inline struct tuner_request tuner_matmul_request(const char * target, const struct tuner_call * call) {
    const struct tuner_problem * p       = &call->problem;
    const struct tuner_request   request = {
        target,
        { p->op, p->type, p->siblings ? p->siblings : p->glu,
          { p->rows, p->k, p->experts, p->experts_used, p->operands, p->precision_sum, p->precision_input, 0 },
          p->batch_min, p->batch_max },
        call,
        tuner_matmul_spell,
    };
    return request;
}
