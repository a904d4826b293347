// The Python module that the worker process imports. It is compiled together with each op's rig-binding.h.
#include "binding.h"
#include "model.h"
#include "rehearsal.h"

#include <cstdio>

namespace {

tuner_key key_of(const py::tuple & fields) {
    const auto name = [&](int at) { return keep(fields[at].cast<std::string>()); };
    tuner_key  key  = { name(0), name(1), name(2), {}, fields[4].cast<int64_t>(), fields[5].cast<int64_t>() };
    const auto numbers = fields[3].cast<std::vector<int64_t>>();
    if (numbers.size() > TUNER_KEY_NUMBERS) {
        throw std::invalid_argument("a key has too many numbers");
    }
    std::copy(numbers.begin(), numbers.end(), key.numbers);
    return key;
}

placement placement_of(const py::handle & p) {
    placement where;
    const auto read = [&](auto & into, const char * field) { into = p.attr(field).cast<std::decay_t<decltype(into)>>(); };
    read(where.gpu_layers, "gpu_layers");
    read(where.overrides, "overrides");
    read(where.context, "context");
    read(where.batch, "batch");
    read(where.ubatch, "ubatch");
    read(where.flash_attention, "flash_attention");
    read(where.cache_k, "cache_k");
    read(where.cache_v, "cache_v");
    read(where.offload_cache, "offload_cache");
    read(where.repack, "repack");
    read(where.slots, "slots");
    read(where.shared_cache, "shared_cache");
    read(where.full_windows, "full_windows");
    read(where.devices, "devices");
    read(where.shares, "shares");
    return where;
}

void install(const py::list & entries) {
    std::vector<tuner_entry> table;
    for (const py::handle item : entries) {
        const auto entry = item.cast<py::tuple>();
        table.push_back({ keep(entry[0].cast<std::string>()), key_of(entry[1]),
                          reinterpret_cast<const tuner_kernel *>(entry[2].cast<uintptr_t>()) });
    }
    ggml_tuner_install(table.data(), table.size());
}

py::list dispatches() {
    py::list all;
    ggml_tuner_each_dispatch(
        [](void * list, const char * target, const char * problem, const char * kernel, size_t workspace_bytes,
           const char * tensor, uint64_t count) {
            static_cast<py::list *>(list)->append(
                py::make_tuple(target, problem, kernel, workspace_bytes, py::bytes(tensor), count));
        },
        &all);
    return all;
}

// Each row of `values` is quantized by itself. Gives their bytes, and the values that they stand for.
py::tuple quantize(const std::string & name, const array<float> & values) {
    const ggml_type          type = type_named(name);
    const py::ssize_t        n = values.shape(0), size = values.shape(1);
    array<uint8_t>           blocks({ n, py::ssize_t(ggml_row_size(type, size)) });
    array<float>             exact({ n, size });
    const std::vector<float> importance(size, 1.0f);
    ggml_quantize_chunk(type, values.data(), blocks.mutable_data(), 0, n, size, importance.data());
    ggml_get_type_traits(type)->to_float(blocks.data(), exact.mutable_data(), n * size);
    return py::make_tuple(blocks, exact);
}

void log_problems(ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) {
        std::fputs(text, stderr);
    }
}

}  // namespace

PYBIND11_MODULE(tuner_harness, m) {
    llama_log_set(log_problems, nullptr);
    llama_backend_init();
    py::register_exception<out_of_memory>(m, "OutOfMemory", PyExc_MemoryError);

    m.def("install", install);
    m.def("install_built_in", ggml_tuner_install_built_in);
    m.def("count", ggml_tuner_count);
    m.def("dispatches", dispatches);
    m.def("begin_rehearsal", rehearsal::begin);
    m.def("finish_rehearsal", rehearsal::finish);
    m.def("quantize", quantize);
    m.def("row_bytes", [](const std::string & type, int64_t k) { return ggml_row_size(type_named(type), k); });
    m.def("block_size", [](const std::string & type) { return ggml_blck_size(type_named(type)); });

    py::class_<device>(m, "Device")
        .def(py::init<const std::string &, int>())
        .def("free_bytes", &device::free_bytes);

    for (const auto bind : rig_binders()) {
        bind(m);
    }

    py::class_<model>(m, "Model")
        .def(py::init([](const device & owner, const std::string & path, const py::handle & where) {
            return std::make_unique<model>(owner, path, placement_of(where));
        }))
        .def("vocabulary", &model::vocabulary)
        .def("tokenize", &model::tokenize)
        .def("watch_routers", &model::watch_routers)
        .def("impose_routes", [](model & self, routes::choices imposed) { self.routing.begin(std::move(imposed)); })
        .def("routes", [](const model & self) { return self.routing.taken; })
        .def("room", &model::room)
        .def("caches", &model::caches)
        .def("mark", &model::mark)
        .def("rewind", &model::rewind)
        .def("forget", &model::forget)
        .def("decode", &model::decode)
        .def("logits", [](const model & self, int token) { return array<float>(self.vocabulary(), self.logits(token)); });
}
