// One problem on the device, alone: a guarded graph to verify it, and a long one to time it.
#pragma once

#include "device.h"
#include "ggml-alloc.h"
#include "tuner-describe.h"

#include <cstring>
#include <map>
#include <memory>
#include <mutex>

class rig {
public:
    // The timed graph makes `calls` calls, going round `copies` copies of the weights.
    rig(const device & owner, const tuner_problem & p, int copies, int calls, size_t band) :
        owner(owner),
        band(band),
        precision{ p.precision_sum, p.precision_input },
        operands(new_context(32)),
        spares(new_context(2 * copies)),
        checked(new_context(nodes_per_call)),
        timed(new_context(nodes_per_call * calls)),
        idle(new_context(nodes_per_call * calls)) {
        for (int op = 0; op < GGML_GLU_OP_COUNT; ++op) {
            glu = std::strcmp(p.glu, ggml_glu_op_name(ggml_glu_op(op))) == 0 ? ggml_glu_op(op) : glu;
        }
        const ggml_type type = type_named(p.type);
        add("input", true, GGML_TYPE_F32, p.k, p.batch_max);
        add("weights", true, type, p.k, p.rows);
        add("gate", p.operands & TUNER_GATE, type, p.k, p.rows);
        add("bias", p.operands & TUNER_BIAS, GGML_TYPE_F32, p.rows, p.batch_max);
        add("gate_bias", p.operands & TUNER_GATE_BIAS, GGML_TYPE_F32, p.rows, p.batch_max);
        add("scale", p.operands & TUNER_SCALE, GGML_TYPE_F32, 1, 1);
        add("gate_scale", p.operands & TUNER_GATE_SCALE, GGML_TYPE_F32, 1, 1);

        ggml_tensor * output = call(checked.get(), find("input"), find("weights"), find("gate"));
        tensors.try_emplace("output", owner, output, band);
        check_graph = ggml_new_graph_custom(checked.get(), nodes_per_call, false);
        ggml_build_forward_expand(check_graph, output);
        allocate(checked.get());

        for (const char * name : { "weights", "gate" }) {
            rotation[name].push_back(find(name));
            for (int copy = 1; copy < copies; ++copy) {
                rotation[name].push_back(find(name) ? ggml_dup_tensor(spares.get(), find(name)) : nullptr);
            }
        }
        allocate(spares.get());

        // In a model a matmul waits for a small kernel, and may overlap it; so it does here.
        time_graph = ggml_new_graph_custom(timed.get(), nodes_per_call * calls, false);
        idle_graph = ggml_new_graph_custom(idle.get(), nodes_per_call * calls, false);
        for (int i = 0; i < calls; ++i) {
            ggml_tensor * input = ggml_rms_norm(timed.get(), find("input"), 1e-5f);
            ggml_build_forward_expand(
                time_graph, call(timed.get(), input, rotation["weights"][i % copies], rotation["gate"][i % copies]));
            ggml_build_forward_expand(idle_graph, ggml_rms_norm(idle.get(), find("input"), 1e-5f));
        }
        allocate(timed.get());
        allocate(idle.get());
    }

    ggml_tensor * find(const std::string & name) const {
        const auto found = tensors.find(name);
        return found == tensors.end() ? nullptr : found->second.tensor;
    }

    void write(const std::string & name, const void * data, size_t bytes) {
        if (!find(name) || ggml_nbytes(find(name)) != bytes) {
            throw std::invalid_argument("the rig has no operand " + name + " of this size");
        }
        ggml_backend_tensor_set(find(name), data, 0, bytes);
        if (rotation.count(name)) {
            for (ggml_tensor * copy : rotation[name]) {
                ggml_backend_tensor_copy(find(name), copy);
            }
        }
    }

    // Runs the problem once, into NaN. Gives the name of a buffer whose bands were written to, or "".
    std::string run() {
        tensors.at("output").poison();
        running = this;
        ggml_tuner_lend_workspace(lend);
        owner.enqueue(check_graph);
        owner.wait();
        ggml_tuner_lend_workspace(nullptr);

        std::string damaged;
        for (const auto & [name, memory] : tensors) {
            damaged = memory.intact() ? damaged : name;
        }
        tensors.erase("workspace");
        return damaged;
    }

    double time() const { return owner.time(time_graph); }

    double time_neighbours() const { return owner.time(idle_graph); }

private:
    static constexpr int nodes_per_call = 16;

    void add(const char * name, bool present, ggml_type type, int64_t ne0, int64_t ne1) {
        if (present) {
            tensors.try_emplace(name, owner, ggml_set_name(ggml_new_tensor_2d(operands.get(), type, ne0, ne1), name), band);
        }
    }

    void allocate(ggml_context * context) {
        buffers.emplace_back(ggml_backend_alloc_ctx_tensors(context, owner.backend.get()));
        for (ggml_tensor * t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
            if (!t->data) {
                throw out_of_memory("the device is out of memory");
            }
        }
        if (buffers.back() && context == spares.get()) {
            ggml_backend_buffer_set_usage(buffers.back().get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
    }

    ggml_tensor * project(ggml_context * c, ggml_tensor * input, ggml_tensor * matrix, const char * scale, const char * bias) const {
        ggml_tensor * out                           = ggml_mul_mat(c, matrix, input);
        out->op_params[TUNER_PARAM_PRECISION_SUM]   = precision[0];
        out->op_params[TUNER_PARAM_PRECISION_INPUT] = precision[1];
        out                                         = find(scale) ? ggml_mul(c, out, find(scale)) : out;
        return find(bias) ? ggml_add(c, out, find(bias)) : out;
    }

    // The nodes in the order that a model has them, which is what the backend's fusion looks for.
    ggml_tensor * call(ggml_context * c, ggml_tensor * input, ggml_tensor * weights, ggml_tensor * gate) const {
        ggml_tensor * up = project(c, input, weights, "scale", "bias");
        if (!gate) {
            return up;
        }
        ggml_tensor * out               = ggml_glu_split(c, project(c, input, gate, "gate_scale", "gate_bias"), up, glu);
        const float   alpha_and_limit[] = { 1.702f, 7.0f };
        std::memcpy(out->op_params + 2, alpha_and_limit, sizeof(alpha_and_limit));
        return out;
    }

    // The workspace gets bands and NaN too. On the CPU every thread asks for it.
    static void * lend(size_t bytes) {
        static std::mutex           mutex;
        std::lock_guard<std::mutex> lock(mutex);
        if (!running->find("workspace")) {
            running->lent = new_context(1);
            running->tensors.try_emplace("workspace", running->owner,
                                         ggml_new_tensor_1d(running->lent.get(), GGML_TYPE_I8, bytes), running->band);
        }
        return running->find("workspace")->data;
    }

    static inline rig * running = nullptr;

    const device &                                    owner;
    const size_t                                      band;
    const int32_t                                     precision[2];
    ggml_glu_op                                       glu = GGML_GLU_OP_SWIGLU;
    ggml_context_ptr                                  operands, spares, checked, timed, idle, lent;
    std::map<std::string, guarded>                    tensors;
    std::map<std::string, std::vector<ggml_tensor *>> rotation;
    std::vector<ggml_backend_buffer_ptr>              buffers;
    ggml_cgraph *                                     check_graph;
    ggml_cgraph *                                     time_graph;
    ggml_cgraph *                                     idle_graph;
};
