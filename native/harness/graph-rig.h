// A rig whose graphs Python puts together, tensor by tensor, in guarded buffers that it knows by name.
#pragma once

#include "binding.h"
#include "device.h"

#include <array>
#include <cstring>
#include <map>

class graph_rig {
public:
    graph_rig(const device & owner, size_t band) : owner(owner), band(band) {}

    // Drops every graph, and all buffers but these.
    void keep_only(const std::set<std::string> & names) {
        graphs.clear();
        for (auto one = buffers.begin(); one != buffers.end();) {
            one = names.count(one->first) ? std::next(one) : buffers.erase(one);
        }
    }

    // Without effect if it exists.
    void reserve(const std::string & name, size_t bytes, bool weights) {
        if (!buffers.count(name)) {
            buffers.try_emplace(name, owner, bytes, band, weights);
        }
    }

    // `tensors` are those of core/graph.py. Gives the graph's number.
    int add_graph(const py::list & tensors) {
        ggml_context_ptr           context = new_context(2 * tensors.size());
        ggml_cgraph *              graph   = ggml_new_graph_custom(context.get(), 2 * tensors.size(), false);
        std::vector<ggml_tensor *> made;
        for (const py::handle wanted : tensors) {
            made.push_back(tensor_of(context.get(), wanted, made));
            if (made.back()->op != GGML_OP_NONE) {
                ggml_build_forward_expand(graph, made.back());
            }
        }
        graphs.emplace_back(std::move(context), graph);
        return int(graphs.size()) - 1;
    }

    void write(const std::string & name, size_t offset, const py::array & data) {
        ggml_backend_tensor_set(buffers.at(name).memory.tensor, data.data(), offset, data.nbytes());
    }

    array<uint8_t> read(const std::string & name, size_t bytes) const {
        array<uint8_t> data(bytes);
        ggml_backend_tensor_get(buffers.at(name).memory.tensor, data.mutable_data(), 0, bytes);
        return data;
    }

    // Runs a graph once, with NaN in its `results`. Gives the name of a buffer whose bands were written to, or "".
    std::string run(int graph, const std::vector<std::string> & results) {
        for (const std::string & name : results) {
            buffers.at(name).memory.poison();
        }
        std::string damaged = run_with_guarded_workspace(owner, graphs.at(graph).second, band) ? "" : "workspace";
        for (const auto & [name, one] : buffers) {
            damaged = one.memory.intact() ? damaged : name;
        }
        return damaged;
    }

    double time(int graph) const { return owner.time(graphs.at(graph).second); }

private:
    struct buffer {
        buffer(const device & owner, size_t bytes, size_t band, bool weights) :
            context(new_context(1)), memory(owner, ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, bytes), band) {
            ggml_backend_buffer_set_usage(memory.tensor->buffer, weights ? GGML_BACKEND_BUFFER_USAGE_WEIGHTS : GGML_BACKEND_BUFFER_USAGE_ANY);
        }

        ggml_context_ptr context;
        guarded          memory;
    };

    static void set_op(ggml_tensor * tensor, const std::string & name) {
        for (int unary = 0; unary < GGML_UNARY_OP_COUNT; ++unary) {
            if (name == ggml_unary_op_name(ggml_unary_op(unary))) {
                tensor->op = GGML_OP_UNARY, tensor->op_params[0] = unary;
                return;
            }
        }
        for (int op = 0; op < GGML_OP_COUNT; ++op) {
            if (name == ggml_op_name(ggml_op(op))) {
                tensor->op = ggml_op(op);
                return;
            }
        }
        throw std::invalid_argument("this llama.cpp has no op " + name);
    }

    ggml_tensor * tensor_of(ggml_context * context, const py::handle & wanted, const std::vector<ggml_tensor *> & earlier) {
        const auto    shape      = wanted.attr("shape").cast<std::vector<int64_t>>();
        const auto    strides    = wanted.attr("strides").cast<std::vector<size_t>>();
        const auto    sources    = wanted.attr("sources").cast<std::vector<int>>();
        const auto    parameters = wanted.attr("parameters").cast<std::string>();
        const auto    memory     = wanted.attr("memory").cast<std::string>();
        const auto    offset     = wanted.attr("offset").cast<size_t>();
        const int     inside     = wanted.attr("inside").cast<int>();
        ggml_tensor * tensor     = ggml_new_tensor(context, type_named(wanted.attr("type").cast<std::string>()), int(shape.size()), shape.data());
        for (size_t i = 0; !strides.empty() && i < GGML_MAX_DIMS; ++i) {
            tensor->nb[i] = i < strides.size() ? strides[i] : tensor->nb[i - 1] * tensor->ne[i - 1];
        }
        for (size_t i = 0; i < sources.size(); ++i) {
            tensor->src[i] = sources[i] < 0 ? nullptr : earlier.at(sources[i]);
        }
        std::memcpy(tensor->op_params, parameters.data(), std::min(parameters.size(), sizeof(tensor->op_params)));
        set_op(tensor, wanted.attr("op").cast<std::string>());
        tensor->flags |= wanted.attr("kept").cast<bool>() ? GGML_TENSOR_FLAG_OUTPUT : 0;
        if (inside >= 0) {
            tensor->view_src = earlier.at(inside), tensor->view_offs = offset;
        } else {
            // A backend may want room behind a result.
            const size_t bytes = tensor->op == GGML_OP_NONE ? ggml_nbytes(tensor) : ggml_backend_buft_get_alloc_size(owner.plain_memory(), tensor);
            reserve(memory, std::max<size_t>(offset + bytes, 1), wanted.attr("weights").cast<bool>());
        }
        const ggml_tensor * home = inside >= 0 ? tensor->view_src : buffers.at(memory).memory.tensor;
        tensor->buffer = home->buffer, tensor->data = static_cast<char *>(home->data) + offset;
        return tensor;
    }

    const device &                                          owner;
    const size_t                                            band;
    std::map<std::string, buffer>                           buffers;
    std::vector<std::pair<ggml_context_ptr, ggml_cgraph *>> graphs;
};

inline void bind_graph_rig(py::module_ & m) {
    py::class_<graph_rig>(m, "GraphRig")
        .def(py::init<const device &, size_t>(), py::keep_alive<1, 2>())
        .def("keep_only", &graph_rig::keep_only)
        .def("reserve", &graph_rig::reserve)
        .def("add_graph", &graph_rig::add_graph)
        .def("write", &graph_rig::write)
        .def("read", &graph_rig::read)
        .def("run", &graph_rig::run)
        .def("time", &graph_rig::time);
}

inline const bool graph_rig_bound = (rig_binders().push_back(bind_graph_rig), true);
