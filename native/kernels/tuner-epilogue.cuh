// What a fused matmul does with its sums: scale, bias and gated activation.
#pragma once

#include "tuner-gpu.cuh"

#include <cstring>

namespace tuner {

enum class glu { none, swiglu, geglu, swiglu_oai, swiglu_clamp, unknown };

inline glu glu_named(const char * name) {
    const char * const names[] = { "none", "SWIGLU", "GEGLU", "SWIGLU_OAI", "SWIGLU_CLAMP" };
    int                index   = 0;
    while (index < int(glu::unknown) && std::strcmp(name, names[index]) != 0) {
        ++index;
    }
    return glu(index);
}

// Which expert and which input column each slot of the output has. A dense product has one expert.
struct routing {
    const int32_t * ids;
    int             ids_stride, used, slots;
    bool            own_inputs;

    static routing of(const tuner_call & call) {
        const tuner_problem & p = call.problem;
        return { call.ids, int(call.ids_stride), std::max(p.experts_used, 1), int(tuner_slots(&p)),
                 (p.operands & TUNER_EXPERT_INPUTS) != 0 };
    }

    __device__ __forceinline__ int expert(int slot) const { return ids[slot / used * ids_stride + slot % used]; }

    __device__ __forceinline__ int column(int slot) const { return own_inputs ? slot : slot / used; }
};

struct epilogue {
    const float *bias, *gate_bias, *scale, *gate_scale;
    glu           op;
    float         limit;

    static epilogue of(const tuner_call & call) {
        return { call.bias, call.gate_bias, call.scale, call.gate_scale, glu_named(call.problem.glu), call.glu_limit };
    }

    struct terms {
        float bias = 0.0f, gate_bias = 0.0f, scale = 1.0f, gate_scale = 1.0f;
    };

    // Apart from apply(), so that a kernel can have these loads in flight while it sums.
    template <bool gated> __device__ __forceinline__ terms load(int64_t bias_index, int scale_index) const {
        terms t;
        t.bias  = bias ? bias[bias_index] : t.bias;
        t.scale = scale ? scale[scale_index] : t.scale;
        if constexpr (gated) {
            t.gate_bias  = gate_bias ? gate_bias[bias_index] : t.gate_bias;
            t.gate_scale = gate_scale ? gate_scale[scale_index] : t.gate_scale;
        }
        return t;
    }

    template <bool gated> __device__ __forceinline__ float apply(const terms & t, float sum, float gate_sum) const {
        float up = sum * t.scale + t.bias;
        if constexpr (gated) {
            float gate = gate_sum * t.gate_scale + t.gate_bias;
            // Each activation is gate * sigmoid(slope * gate); GELU's tanh form is one too.
            float slope = 1.0f;
            if (op == glu::geglu) {
                slope = 1.5957691216f * (1.0f + 0.044715f * gate * gate);
            } else if (op == glu::swiglu_oai) {
                // Fused calls carry no parameters for this op: upstream fixes gpt-oss's values.
                slope = 1.702f;
                gate  = fminf(gate, 7.0f);
                up    = fminf(fmaxf(up, -7.0f), 7.0f) + 1.0f;
            } else if (op == glu::swiglu_clamp) {
                gate = fminf(gate, limit);
                up   = fminf(fmaxf(up, -limit), limit);
            }
            up *= gate / (1.0f + expf(-slope * gate));
        }
        return up;
    }
};

}  // namespace tuner
