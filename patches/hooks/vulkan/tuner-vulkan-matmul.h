// Runs a matmul through upstream's dispatch code, with a pipeline of ours.
#pragma once

#include "tuner-vulkan-pipelines.h"

namespace tuner {

// One matmul that is being recorded.
class matmul_dispatch {
public:
    matmul_dispatch(ggml_backend_vk_context * ctx, vk_context & subctx, const ggml_cgraph * graph, int node, const tuner_problem & p) :
        ctx(ctx), subctx(subctx), graph(graph), node(node), output(graph->nodes[node]), p(p) {}

    int64_t prepare(const tuner_pipeline & plan) const {
        if (!fits(plan) || !pipeline(plan).pipeline) {
            return TUNER_DECLINE;
        }
        return plan.split_k > 1 ? plan.split_k * ggml_nbytes(output) : 0;
    }

    void run(const tuner_pipeline & plan) const {
        const variant &          own = pipeline(plan);
        const choices            answers{ { { own.pipeline, own.pipeline, 1 } }, own.input_type, plan.split_k };
        const answering<choices> meanwhile(answers);
        if (p.experts && is_vector(plan)) {
            ggml_vk_mul_mat_vec_id_q_f16(ctx, subctx, graph, node);
        } else if (p.experts) {
            ggml_vk_mul_mat_id_q_f16(ctx, subctx, output->src[0], output->src[1], output->src[2], output);
        } else if (output->ne[2] == 1) {
            run_dense(plan, graph, node);
        } else {
            run_as_one_sequence(plan);
        }
    }

private:
    const variant & pipeline(const tuner_pipeline & plan) const {
        const bool     aligned = !is_vector(plan) && !plan.own && p.k % plan.constants[3] == 0 && p.rows > 8 && p.batch_max > 8;
        const occasion now     = { ctx->device.get(), output->src[0]->type, p.experts != 0, aligned, ggml_vk_src1_prec_allows_q8(output) };
        return variant_for(ctx, now, plan, output->src[1]);
    }

    // Upstream would abort on a buffer or a grid that the device cannot address.
    bool fits(const tuner_pipeline & plan) const {
        const auto &   limits = ctx->device->properties.limits;
        const uint64_t range = limits.maxStorageBufferRange, splits = plan.split_k;
        const uint64_t tile_rows = plan.constants[1], tile_columns = plan.constants[2];
        if (ggml_nbytes(output->src[0]) > range || splits * ggml_nbytes(output) > range ||
            sizeof(float) * p.k * (tuner_input_columns(&p) + tile_columns) > range) {
            return false;
        }
        if (is_vector(plan)) {
            return splits == 1;
        }
        // A split starts at a multiple of 256, and the last must have something left. The sums are added 1,024 to a workgroup.
        const bool splittable = !p.experts && ROUNDUP_POW2(CEIL_DIV(p.k, splits), 256) * (splits - 1) < uint64_t(p.k) &&
                                CEIL_DIV(uint64_t(ggml_nelements(output)), 1024) <= limits.maxComputeWorkGroupCount[0];
        // Only the matrix-vector shaders add a bias or a scale.
        return ctx->num_additional_fused_ops == 0 && (splits == 1 || splittable) &&
               CEIL_DIV(p.rows, tile_rows) * splits <= limits.maxComputeWorkGroupCount[0] &&
               CEIL_DIV(p.batch_max, tile_columns) <= limits.maxComputeWorkGroupCount[1];
    }

    void run_dense(const tuner_pipeline & plan, const ggml_cgraph * within, int at) const {
        ggml_tensor * matmul = within->nodes[at];
        if (is_vector(plan)) {
            ggml_vk_mul_mat_vec_q_f16(ctx, subctx, within, at);
        } else {
            ggml_vk_mul_mat_q_f16(ctx, subctx, matmul->src[0], matmul->src[1], matmul, false);
        }
    }

    // A recurrent layer has its tokens by sequence, and stock reads the weights again for each. Nothing is fused with those.
    void run_as_one_sequence(const tuner_pipeline & plan) const {
        ggml_tensor input = *output->src[1], flat = *output;
        for (ggml_tensor * tensor : { &input, &flat }) {
            tensor->ne[1] *= std::exchange(tensor->ne[2], 1);
            tensor->nb[1] = ggml_row_size(tensor->type, tensor->ne[0]);
            tensor->nb[2] = tensor->nb[3] = tensor->nb[1] * tensor->ne[1];
        }
        flat.src[1]           = &input;
        ggml_tensor * nodes[] = { &flat };
        ggml_cgraph   alone   = {};
        alone.nodes           = nodes;
        alone.n_nodes         = 1;
        run_dense(plan, &alone, 0);
        // Upstream knows a converted input by its address, which the next call would have too.
        if (ctx->prealloc_y_last_tensor_used == &input) {
            ctx->prealloc_y_last_tensor_used = nullptr;
        }
    }

    ggml_backend_vk_context * ctx;
    vk_context &              subctx;
    const ggml_cgraph *       graph;
    int                       node;
    ggml_tensor *             output;
    const tuner_problem &     p;
};

}  // namespace tuner
