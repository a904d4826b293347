// Runs a private copy of one of upstream's entry points, which was compiled with other table values.
// Unlike every other kernel, this one links llama.cpp's GPU backend: it must differ from stock in nothing else.
#pragma once

#include "tuner-gpu.cuh"
#include "ggml-backend-impl.h"
#include "mmvq.cuh"

#include <string_view>

#if __has_include("mmq-few.cuh")
#    include "mmq-few.cuh"
#    define TUNER_TAKES_MMQ_FEW ggml_cuda_should_use_mmq_few
#else
#    define TUNER_TAKES_MMQ_FEW(...) false
#endif

namespace tuner {

// What tuner_gpu::context points to: the start of tuner_frame in tuner-services.cuh.
struct tensors {
    const void *        backend;
    const ggml_tensor * weights;
    const ggml_tensor * input;
    const ggml_tensor * ids;
    ggml_tensor *       output;
};

// In place of ggml_backend_cuda_context, whose layout depends on options that llama.cpp was built with.
// It allocates from the call's workspace, so that upstream's buffers lie between guard bands too.
struct entry_context : ggml_cuda_pool {
    static constexpr size_t alignment = 256;

    const tuner_call & call;
    const size_t       capacity;
    const int          device = ggml_cuda_get_device();
    size_t             used   = 0;

    entry_context(const tuner_call & call, size_t capacity) : call(call), capacity(capacity) {}

    cudaStream_t     stream() const { return static_cast<cudaStream_t>(call.gpu.stream); }
    ggml_cuda_pool & pool(int = 0) { return *this; }
    void             free(void *, size_t) override {}

    void * alloc(size_t size, size_t * actual_size) override {
        void * at    = static_cast<char *>(call.workspace) + used;
        *actual_size = size;
        used += GGML_PAD(size, alignment);
        GGML_ASSERT(used <= capacity);
        return at;
    }
};

// The hook has taken upstream's fusion struct apart.
struct fusion_of {
    ggml_tensor                   operands[8];
    int                           count = 0;
    ggml_cuda_mm_fusion_args_host args  = {};

    ggml_tensor * operand(ggml_tensor shape, const void * data) {
        shape.data = const_cast<void *>(data);
        return data ? &(operands[count++] = shape) : nullptr;
    }

    static ggml_tensor floats(int64_t rows, int64_t columns) {
        ggml_tensor shape = {};
        shape.type        = GGML_TYPE_F32;
        for (int i = 0; i < GGML_MAX_DIMS; ++i) {
            shape.ne[i] = i == 0 ? rows : i == 1 ? columns : 1;
            shape.nb[i] = i == 0 ? sizeof(float) : shape.nb[i - 1] * shape.ne[i - 1];
        }
        return shape;
    }

    fusion_of(const tuner_call & call, const ggml_tensor & weights) {
        const tuner_problem & p        = call.problem;
        const int64_t         matrices = std::max(p.experts, 1);
        ggml_tensor           one      = weights;
        one.ne[2]                      = 1;
        one.nb[3]                      = one.nb[2];

        args.gate        = operand(weights, call.gate);
        args.x_bias      = operand(floats(p.rows, matrices), call.bias);
        args.gate_bias   = operand(floats(p.rows, matrices), call.gate_bias);
        args.x_scale     = operand(floats(matrices, 1), call.scale);
        args.gate_scale  = operand(floats(matrices, 1), call.gate_scale);
        args.shared_up   = operand(one, call.shared_weights);
        args.shared_gate = operand(one, call.shared_gate);
        args.shared_dst  = operand(floats(p.rows, p.batch_max), call.shared_output);
        args.glu_limit   = call.glu_limit;
        for (int op = 0; op < GGML_GLU_OP_COUNT; ++op) {
            if (std::string_view(p.glu) == ggml_glu_op_name(ggml_glu_op(op))) {
                args.glu_op = ggml_glu_op(op);
            }
        }
    }
};

// As upstream's dispatchers choose. They may still prefer BLAS to MMQ.
inline tuner_family stock_family(const tuner_call & call) {
    const tensors & t     = *static_cast<const tensors *>(call.gpu.context);
    const int       cc    = call.gpu.compute_capability;
    const int64_t   batch = call.problem.batch_max;
    if (TUNER_TAKES_MMQ_FEW(t.weights, t.input, t.ids, cc)) {
        return TUNER_FAMILY_MMQ_FEW;
    }
    const bool vector = t.ids ? batch <= get_mmvq_mmid_max_batch(t.weights->type, cc) : ggml_cuda_should_use_mmvq(t.weights->type, cc, batch);
    return vector ? TUNER_FAMILY_MMVQ : TUNER_FAMILY_MMQ;
}

// A call that stock would not take to this table entry is declined, since the diff would not change it.
template <typename Entry> struct upstream_entry {
    static int64_t workspace_bytes(const tuner_call * call) {
        if (!Entry::serves(*call)) {
            return TUNER_DECLINE;
        }
        const int64_t blocks = tuner_slots(&call->problem) * GGML_PAD(call->problem.k, MATRIX_ROW_PADDING) / QK8_1;
        return GGML_PAD(blocks * sizeof(block_q8_1) + Entry::more_workspace(*call), entry_context::alignment);
    }

    static int launch(const tuner_call * call) {
        const tensors & t = *static_cast<const tensors *>(call->gpu.context);
        const fusion_of fusion(*call, *t.weights);
        entry_context   context(*call, workspace_bytes(call));
        Entry::multiply(context, t.weights, t.input, t.ids, t.output, fusion.count ? &fusion.args : nullptr);
        return cudaGetLastError();
    }
};

}  // namespace tuner

#define ggml_backend_cuda_context tuner::entry_context
