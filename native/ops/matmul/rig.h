// One matmul on the device, alone: a guarded graph to verify it, and long ones to time it.
#pragma once

#include "device.h"
#include "tuner-describe.h"
#include "tuner-repacked-call.h"

#include <cstring>
#include <deque>
#include <map>
#include <memory>

namespace matmul {

class rig {
public:
    using sibling_list = std::vector<std::pair<std::string, int64_t>>;  // type and rows

    // Large enough to show whether it is added.
    static constexpr float norm_epsilon = 0.25f;

    rig(const device & owner, const tuner_problem & p, const sibling_list & siblings, int copies, size_t band) :
        owner(owner), p(p), band(band), weights_context(new_context(4 * copies)) {
        for (int op = 0; op < GGML_GLU_OP_COUNT; ++op) {
            glu = std::strcmp(p.glu, ggml_glu_op_name(ggml_glu_op(op))) == 0 ? ggml_glu_op(op) : glu;
        }
        const bool gated = p.operands & TUNER_GATE, shared = p.operands & TUNER_SHARED_EXPERT;
        const auto memory = p.operands & TUNER_REPACKED ? owner.repacking_memory() : owner.plain_memory();
        const auto add_as = [&](const std::string & name, bool present, const std::string & type, int64_t rows, int experts) {
            for (int copy = 0; present && copy < copies; ++copy) {
                ggml_tensor * matrix = ggml_new_tensor_3d(weights_context.get(), type_named(type), p.k, rows, experts);
                rotation[name].push_back(ggml_set_name(matrix, name.c_str()));
            }
            if (present) {
                matrices.try_emplace(name, memory, rotation[name][0], band);
            }
        };
        const auto add = [&](const char * name, bool present, int experts) { add_as(name, present, p.type, p.rows, experts); };
        add("weights", true, std::max(p.experts, 1));
        add("gate", gated, std::max(p.experts, 1));
        add("shared_weights", shared, 1);
        add("shared_gate", shared, 1);
        for (size_t i = 0; i < siblings.size(); ++i) {
            prefixes.push_back("sibling" + std::to_string(i) + "_");
            add_as(prefixes.back() + "weights", true, siblings[i].first, siblings[i].second, 1);
        }
        if (p.operands & TUNER_REPACKED && !rotation["weights"][0]->extra) {
            throw std::invalid_argument("llama.cpp does not repack these weights on this CPU");
        }
        if (copies > 1) {
            spares = allocate(weights_context.get(), memory);
            ggml_backend_buffer_set_usage(spares.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
    }

    // Builds everything but the weights anew. Timing takes `graphs` graphs in turn, each of `calls` calls,
    // and the calls go round the copies of the weights.
    void set_batch(int batch, int calls, int graphs) {
        now.reset();
        now = std::make_unique<stage>();
        p.batch_min = p.batch_max = batch;
        now->context              = new_context(nodes_per_call * (calls * graphs + 2));
        now->ids_context          = new_context(calls * graphs);

        const int64_t biases = p.experts ? p.experts : batch, scales = std::max(p.experts, 1);
        const auto    add    = [&](const char * name, bool present, ggml_type type, int64_t ne0, int64_t ne1) {
            if (present) {
                now->tensors.try_emplace(name, owner, ggml_new_tensor_2d(now->context.get(), type, ne0, ne1), band);
            }
        };
        add("input", true, GGML_TYPE_F32, p.k, tuner_input_columns(&p));
        add("norm", p.operands & TUNER_NORM, GGML_TYPE_F32, p.k, 1);
        add("ids", p.experts, GGML_TYPE_I32, p.experts_used, batch);
        add("bias", p.operands & TUNER_BIAS, GGML_TYPE_F32, p.rows, biases);
        add("gate_bias", p.operands & TUNER_GATE_BIAS, GGML_TYPE_F32, p.rows, biases);
        add("scale", p.operands & TUNER_SCALE, GGML_TYPE_F32, scales, 1);
        add("gate_scale", p.operands & TUNER_GATE_SCALE, GGML_TYPE_F32, scales, 1);
        for (int call = 0; p.experts && call < calls * graphs; ++call) {
            now->routes.push_back(ggml_dup_tensor(now->ids_context.get(), find("ids")));
        }
        now->ids_buffer = p.experts ? allocate(now->ids_context.get(), owner.plain_memory()) : nullptr;

        now->check = new_graph(1);
        for (const auto & [name, output] : append_call(now->check, find("input"), find("ids"), 0)) {
            now->tensors.try_emplace(name, owner, output, band);
        }
        place_nodes(now->check, 0, now->check_scratch);

        // In a model a matmul waits for a small kernel, and may overlap it; so it does here.
        now->idle = new_graph(calls);
        for (int call = 0; call < calls * graphs; ++call) {
            if (call % calls == 0) {
                now->timed.push_back(new_graph(calls));
            }
            const int first = ggml_graph_n_nodes(now->timed.back());
            append_call(now->timed.back(), neighbour(), p.experts ? now->routes[call] : nullptr, call);
            place_nodes(now->timed.back(), first, now->timed_scratch);
            if (call < calls) {
                ggml_build_forward_expand(now->idle, neighbour());
                place_nodes(now->idle, call, now->timed_scratch);
            }
        }
    }

    ggml_tensor * find(const std::string & name) const {
        const auto found = now->tensors.find(name);
        return found == now->tensors.end() ? nullptr : found->second.tensor;
    }

    void write(const std::string & name, const void * data, size_t bytes) {
        const bool    matrix = rotation.count(name);
        ggml_tensor * tensor = matrix ? rotation[name][0] : find(name);
        if (!tensor || ggml_nbytes(tensor) != bytes) {
            throw std::invalid_argument("the rig has no operand " + name + " of this size");
        }
        ggml_backend_tensor_set(tensor, data, 0, bytes);
        for (size_t copy = 1; matrix && copy < rotation[name].size(); ++copy) {
            if (p.operands & TUNER_REPACKED) {
                std::memcpy(rotation[name][copy]->data, tensor->data, bytes);
            } else {
                ggml_backend_tensor_copy(tensor, rotation[name][copy]);
            }
        }
    }

    // The experts of one of the timed calls.
    void route(int call, const int32_t * ids) { ggml_backend_tensor_set(now->routes.at(call), ids, 0, ggml_nbytes(find("ids"))); }

    // Runs the problem once, into NaN. Gives the name of a buffer whose bands were written to, or "".
    std::string run() {
        for (auto & [name, memory] : now->tensors) {
            if (name.find("output") != std::string::npos) {
                memory.poison();
            }
        }
        std::string damaged = run_with_guarded_workspace(owner, now->check, band) ? "" : "workspace";
        for (const auto * group : { &matrices, &now->tensors }) {
            for (const auto & [name, memory] : *group) {
                damaged = memory.intact() ? damaged : name;
            }
        }
        return damaged;
    }

    double time() { return owner.time(now->timed[turn++ % now->timed.size()]); }

    double time_neighbours() const { return owner.time(now->idle); }

private:
    static constexpr int nodes_per_call = 32;

    // What depends on the batch size.
    struct stage {
        ggml_context_ptr               context, ids_context;
        std::vector<ggml_context_ptr>  graph_contexts;
        std::map<std::string, guarded> tensors;
        std::deque<guarded>            check_scratch, timed_scratch;
        std::vector<ggml_tensor *>     routes;
        ggml_backend_buffer_ptr        ids_buffer;
        ggml_cgraph *                  check;
        ggml_cgraph *                  idle;
        std::vector<ggml_cgraph *>     timed;
    };

    static ggml_backend_buffer_ptr allocate(ggml_context * context, ggml_backend_buffer_type_t memory) {
        ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(context, memory));
        if (!buffer) {
            throw out_of_memory("the device is out of memory");
        }
        return buffer;
    }

    ggml_cgraph * new_graph(int calls) {
        now->graph_contexts.push_back(new_context(nodes_per_call * calls));
        return ggml_new_graph_custom(now->graph_contexts.back().get(), nodes_per_call * calls, false);
    }

    // Gives memory to one call's nodes. Every call reuses the first one's, as a model's layers do.
    void place_nodes(ggml_cgraph * graph, int first, std::deque<guarded> & scratch) const {
        size_t taken = 0;
        for (int i = first; i < ggml_graph_n_nodes(graph); ++i) {
            ggml_tensor * node = ggml_graph_node(graph, i);
            if (node->view_src) {
                node->data = nullptr;
                ggml_backend_view_init(node);
            } else if (!node->data && taken++ == scratch.size()) {
                scratch.emplace_back(owner, node, 0);
            } else if (!node->data) {
                ggml_backend_tensor_alloc(scratch[taken - 1].tensor->buffer, node, scratch[taken - 1].tensor->data);
            }
        }
    }

    // A second norm would make a run of small nodes with the problem's own.
    ggml_tensor * neighbour() const {
        return find("norm") ? ggml_sqr(now->context.get(), find("input")) : ggml_rms_norm(now->context.get(), find("input"), 1e-5f);
    }

    ggml_tensor * project(ggml_tensor * input, ggml_tensor * ids, ggml_tensor * matrix, ggml_tensor * scale, ggml_tensor * bias) const {
        ggml_context * c   = now->context.get();
        ggml_tensor *  out = ids ? ggml_mul_mat_id(c, matrix, input, ids) : ggml_mul_mat(c, matrix, input);
        out->op_params[TUNER_PARAM_PRECISION_SUM]   = p.precision_sum;
        out->op_params[TUNER_PARAM_PRECISION_INPUT] = p.precision_input;
        if (scale && ids) {
            scale = ggml_repeat_4d(c, ggml_reshape_3d(c, scale, 1, p.experts, 1), 1, p.experts, p.batch_max, 1);
            scale = ggml_get_rows(c, scale, ids);
        }
        out = scale ? ggml_mul(c, out, scale) : out;
        return !bias ? out : ids ? ggml_add_id(c, out, bias, ids) : ggml_add(c, out, bias);
    }

    // The nodes in the order that a model has them, which is what the backend's fusion looks for. Gives the outputs.
    std::map<std::string, ggml_tensor *> append_call(ggml_cgraph * graph, ggml_tensor * input, ggml_tensor * ids, size_t call) const {
        std::map<std::string, ggml_tensor *> outputs;
        if (find("norm")) {
            input = ggml_mul(now->context.get(), ggml_rms_norm(now->context.get(), input, norm_epsilon), find("norm"));
        }
        for (const std::string & prefix : prefixes) {
            if (!rotation.count(prefix + "weights")) {
                continue;
            }
            const auto copy_of = [&](const char * name) {
                const auto & copies = rotation.at(prefix + name);
                return copies[call % copies.size()];
            };
            ggml_tensor * routed  = prefix.empty() ? ids : nullptr;
            ggml_tensor * columns = routed ? ggml_reshape_3d(now->context.get(), input, p.k, input->ne[1] / p.batch_max, p.batch_max) : input;
            ggml_tensor * out     = project(columns, routed, copy_of("weights"), find("scale"), find("bias"));
            if (p.operands & TUNER_GATE) {
                ggml_tensor * gate = project(columns, routed, copy_of("gate"), find("gate_scale"), find("gate_bias"));
                out                = ggml_glu_split(now->context.get(), gate, out, glu);
                const float alpha_and_limit[] = { 1.702f, 7.0f };
                std::memcpy(out->op_params + 2, alpha_and_limit, sizeof(alpha_and_limit));
            }
            ggml_build_forward_expand(graph, outputs[prefix + "output"] = out);
        }
        // A norm is not folded into a graph's last node.
        if (find("norm")) {
            ggml_build_forward_expand(graph, ggml_transpose(now->context.get(), find("norm")));
        }
        return outputs;
    }

    const device &                                    owner;
    tuner_problem                                     p;
    const size_t                                      band;
    std::vector<std::string>                          prefixes = { "", "shared_" };
    ggml_glu_op                                       glu = GGML_GLU_OP_SWIGLU;
    ggml_context_ptr                                  weights_context;
    std::map<std::string, guarded>                    matrices;
    std::map<std::string, std::vector<ggml_tensor *>> rotation;
    ggml_backend_buffer_ptr                           spares;
    std::unique_ptr<stage>                            now;
    size_t                                            turn = 0;
};

}  // namespace matmul
