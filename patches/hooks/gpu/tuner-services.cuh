// Upstream's routines, behind function pointers that a kernel in another library can call.
#pragma once

#include "../ggml-cuda/convert.cuh"
#include "../ggml-cuda/mmq.cuh"
#include "../ggml-cuda/mmvq.cuh"
#include "../ggml-cuda/quantize.cuh"
#include "ggml-backend-impl.h"
#include "tuner-describe.h"
#include "tuner-upstream.h"
#include "tuner-walk.h"

#if TUNER_HAS_MMQ_FEW
#    include "../ggml-cuda/mmq-few.cuh"
#endif

namespace {

struct tuner_frame {
    ggml_backend_cuda_context & backend;
    const ggml_tensor *         weights;
    const ggml_tensor *         input;
    const ggml_tensor *         ids;
    ggml_tensor *               output;
    const tuner_problem &       problem;
};

tuner_frame & frame_of(void * context) {
    return *static_cast<tuner_frame *>(context);
}

void dequantize(void * context, const void * from, void * to, int64_t values) {
    tuner_frame & f = frame_of(context);
    ggml_get_to_fp16_cuda(f.weights->type)(from, static_cast<half *>(to), values, f.backend.stream());
}

void gemm(void * context, const void * weights, const void * input, float * output, int rows, const float * factors) {
    tuner_frame &        f      = frame_of(context);
    const cublasHandle_t handle = f.backend.cublas_handle();
    const int            k      = int(f.problem.k);
    // Trees that share one handle between streams set the stream before each use.
    cudaStream_t stream;
#ifdef GGML_USE_HIP
    CUBLAS_CHECK(hipblasGetStream(handle, &stream));
#else
    CUBLAS_CHECK(cublasGetStream(handle, &stream));
#endif
    if (stream != f.backend.stream()) {
        CUBLAS_CHECK(cublasSetStream(handle, f.backend.stream()));
    }
#ifdef GGML_USE_HIP
    // rocBLAS would read a device's factors back to the host, which fails while a graph is being captured.
    const float one_and_zero[] = { 1.0f, 0.0f };
    factors                    = one_and_zero;
#else
    CUBLAS_CHECK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
#endif
    CUBLAS_CHECK(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, rows, int(f.problem.batch_max), k, factors, weights,
                              CUDA_R_16F, k, input, CUDA_R_16F, k, factors + 1, output, CUDA_R_32F, int(f.problem.rows),
                              CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP));
#ifndef GGML_USE_HIP
    CUBLAS_CHECK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
#endif
}

#if TUNER_HAS_MMQ
void prepare_mmq(void * context, int tile_width, void * to, int32_t * input_order, int32_t * output_order, void * tiles) {
    tuner_frame &         f      = frame_of(context);
    const tuner_problem & p      = f.problem;
    const cudaStream_t    stream = f.backend.stream();
    const float *         from   = static_cast<const float *>(f.input->data);
    const int64_t         slots = tuner_slots(&p), padded_k = GGML_PAD(p.k, MATRIX_ROW_PADDING);
    const int             inputs_per_token = f.ids ? int(f.input->ne[1]) : 1;
    // A column that several experts read is quantized once.
    const bool scatter = f.ids && inputs_per_token < p.experts_used;
    if (f.ids) {
        ggml_cuda_launch_mm_ids_helper(static_cast<const int32_t *>(f.ids->data), input_order, output_order,
                                       static_cast<ggml_cuda_mm_id_tile_spec *>(tiles), p.experts, int(p.batch_max),
                                       p.experts_used, inputs_per_token, tile_width, int(f.ids->nb[1] / sizeof(int32_t)),
                                       inputs_per_token, scatter, stream);
    }
    if (scatter) {
        quantize_scatter_mmq_q8_1_cuda(from, input_order, to, f.weights->type, p.k, p.k, padded_k, p.batch_max, slots,
                                       p.experts_used, stream);
    } else {
        quantize_mmq_q8_1_cuda(from, f.ids ? input_order : nullptr, to, f.weights->type, p.k, p.k, 0, 0, padded_k, slots,
                               1, 1, stream);
    }
}
#else
constexpr std::nullptr_t prepare_mmq = nullptr;
#endif

// Whether the family can compute the call, which is more than where upstream's dispatcher prefers it.
bool family_serves(void * context, int family) {
    const tuner_frame & f     = frame_of(context);
    const int           cc    = ggml_cuda_info().devices[f.backend.device].cc;
    const int64_t       batch = f.problem.batch_max;
    if (family == TUNER_FAMILY_MMVQ) {
        return batch <= (f.ids ? get_mmvq_mmid_max_batch(f.weights->type, cc) : MMVQ_MAX_BATCH_SIZE);
    }
    if (family == TUNER_FAMILY_MMQ) {
        return ggml_cuda_should_use_mmq(f.weights->type, cc, 1, f.problem.experts);
    }
#if TUNER_HAS_MMQ_FEW
    // It works on groups of columns, so it can do any part of a group that upstream would give it whole.
    ggml_tensor whole_groups = f.ids ? *f.ids : *f.input;
    whole_groups.ne[1]       = GGML_PAD(batch, MMQ_FEW_NCOLS);
    return ggml_cuda_should_use_mmq_few(f.weights, f.ids ? f.input : &whole_groups, f.ids ? &whole_groups : nullptr, cc);
#else
    return false;
#endif
}

void family_run(void * context, int family) {
    tuner_frame & f = frame_of(context);
    if (family == TUNER_FAMILY_MMVQ) {
        ggml_cuda_mul_mat_vec_q(f.backend, f.weights, f.input, f.ids, f.output);
    } else if (family == TUNER_FAMILY_MMQ) {
        ggml_cuda_mul_mat_q(f.backend, f.weights, f.input, f.ids, f.output);
    } else {
#if TUNER_HAS_MMQ_FEW
        ggml_cuda_mul_mat_q_few(f.backend, f.weights, f.input, f.ids, f.output);
#endif
    }
}

int upcoming_weights(void * context, tuner_span * spans, int most) {
    constexpr int       horizon = 256;
    const tuner_frame & f       = frame_of(context);
    tuner_walk &        walk    = tuner_walk::current();
    const int           nodes   = walk.graph ? ggml_graph_n_nodes(walk.graph) : 0;
    int                 at      = walk.node;
    while (at < nodes && ggml_graph_node(walk.graph, at) != f.output) {
        ++at;
    }
    walk.node = at < nodes ? at : 0;

    int found = 0;
    for (int i = at + 1; i < std::min(nodes, at + horizon) && found < most; ++i) {
        const ggml_tensor * node    = ggml_graph_node(walk.graph, i);
        const ggml_tensor * weights = node->src[0];
        if (node->op != GGML_OP_MUL_MAT || weights->op != GGML_OP_NONE || !weights->buffer ||
            weights->buffer->buft != f.weights->buffer->buft || !tuner_is_plain(weights) || walk.launched.count(node)) {
            continue;
        }
        // A problem is timed on copies of its weights under one name, and must find each of them cold.
        if (strcmp(weights->name, f.weights->name) == 0) {
            return 0;
        }
        spans[found++] = { static_cast<const char *>(weights->data), int64_t(ggml_nbytes(weights)) };
    }
    return found;
}

const tuner_services upstream_services = { dequantize, gemm, prepare_mmq, family_serves, family_run, upcoming_weights };

}  // namespace
