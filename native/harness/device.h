// The ggml backend under test, and memory on it.
#pragma once

#include "ggml-alloc.h"
#include "ggml-backend-impl.h"
#include "ggml-cpp.h"
#include "tuner-table.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

struct out_of_memory : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline double seconds_for(const std::function<void()> & work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline ggml_type type_named(const std::string & name) {
    for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
        const char * known = ggml_type_name(ggml_type(id));
        if (known && name == known) {
            return ggml_type(id);
        }
    }
    throw std::invalid_argument("this llama.cpp has no type " + name);
}

inline ggml_backend_dev_t device_named(const std::string & name) {
    if (const ggml_backend_dev_t found = ggml_backend_dev_by_name(name.c_str())) {
        return found;
    }
    throw std::invalid_argument("this llama.cpp build finds no device " + name);
}

inline ggml_context_ptr new_context(size_t tensors) {
    return ggml_context_ptr(ggml_init({ tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(tensors, false), nullptr, true }));
}

class device {
public:
    device(const std::string & name, int threads) : threads(threads), handle(device_named(name)) {
        backend.reset(ggml_backend_dev_init(handle, nullptr));
        const auto set_threads = reinterpret_cast<ggml_backend_set_n_threads_t>(
            ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(handle), "ggml_backend_set_n_threads"));
        if (set_threads) {
            set_threads(backend.get(), threads);
        }
    }

    bool is_host() const { return ggml_backend_dev_type(handle) == GGML_BACKEND_DEVICE_TYPE_CPU; }

    ggml_backend_buffer_type_t plain_memory() const { return ggml_backend_get_default_buffer_type(backend.get()); }

    // What is written to it gets the layout that the CPU's kernels like best.
    ggml_backend_buffer_type_t repacking_memory() const {
        const auto extras = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
            ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(handle), "ggml_backend_dev_get_extra_bufts"));
        for (ggml_backend_buffer_type_t * kind = extras ? extras(handle) : nullptr; kind && *kind; ++kind) {
            if (std::string(ggml_backend_buft_name(*kind)) == "CPU_REPACK") {
                return *kind;
            }
        }
        throw std::invalid_argument("this llama.cpp build repacks no weights");
    }

    size_t free_bytes() const {
        size_t free = 0, total = 0;
        ggml_backend_dev_memory(handle, &free, &total);
        return free;
    }

    void enqueue(ggml_cgraph * graph) const {
        if (ggml_backend_graph_compute_async(backend.get(), graph) != GGML_STATUS_SUCCESS) {
            throw std::runtime_error("the backend could not compute the graph");
        }
    }

    void wait() const { ggml_backend_synchronize(backend.get()); }

    // Seconds for one pass over `graph`, launched the way a model's tokens are.
    double time(ggml_cgraph * graph) const {
        if (is_host()) {
            return seconds_for([&] { enqueue(graph); });
        }
        for (int pass = 0; pass < ggml_tuner_stopwatch()->passes_ahead; ++pass) {
            enqueue(graph);
        }
        ggml_tuner_stopwatch()->start(backend->context);
        enqueue(graph);
        return ggml_tuner_stopwatch()->stop(backend->context);
    }

    const int          threads;
    ggml_backend_dev_t handle;
    ggml_backend_ptr   backend;
};

// A tensor in a buffer of its own, between two bands of 0xff. As floats, halves or scales those bytes are NaN.
// Without bands the buffer is exactly the tensor's size, which is what a memory checker needs.
class guarded {
public:
    guarded(const device & owner, ggml_tensor * tensor, size_t band) : guarded(owner.plain_memory(), tensor, band) {}

    guarded(ggml_backend_buffer_type_t kind, ggml_tensor * tensor, size_t band) :
        tensor(tensor), band(band), size(ggml_backend_buft_get_alloc_size(kind, tensor)), context(new_context(1)) {
        buffer.reset(ggml_backend_buft_alloc_buffer(kind, size + 2 * band));
        if (!buffer) {
            throw out_of_memory("the device is out of memory");
        }
        ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        ggml_backend_buffer_clear(buffer.get(), 0xff);
        char * base = static_cast<char *>(ggml_backend_buffer_get_base(buffer.get()));
        whole       = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, size + 2 * band);
        ggml_backend_tensor_alloc(buffer.get(), whole, base);
        ggml_backend_tensor_alloc(buffer.get(), tensor, base + band);
    }

    void poison() { ggml_backend_buffer_clear(buffer.get(), 0xff); }

    bool intact() const {
        std::vector<unsigned char> bands(2 * band);
        if (band > 0) {
            read(bands.data(), 0);
            read(bands.data() + band, band + size);
        }
        return std::all_of(bands.begin(), bands.end(), [](unsigned char byte) { return byte == 0xff; });
    }

    ggml_tensor * tensor;

private:
    // Repacking memory is the host's, but has no routine that reads it.
    void read(unsigned char * to, size_t offset) const {
        if (buffer->iface.get_tensor) {
            ggml_backend_tensor_get(whole, to, offset, band);
        } else {
            std::copy_n(static_cast<const unsigned char *>(whole->data) + offset, band, to);
        }
    }

    size_t                  band;
    size_t                  size;
    ggml_context_ptr        context;
    ggml_backend_buffer_ptr buffer;
    ggml_tensor *           whole;
};

// Runs a graph once. A kernel's workspace gets bands and NaN too. Gives whether those bands are as they were.
inline bool run_with_guarded_workspace(const device & owner, ggml_cgraph * graph, size_t band) {
    static struct {
        const device *         owner;
        size_t                 band;
        ggml_context_ptr       context;
        std::optional<guarded> memory;
        std::mutex             mutex;
    } lent;
    lent.owner = &owner, lent.band = band, lent.context = new_context(1);
    // On the CPU every thread asks for it.
    ggml_tuner_lend_workspace([](size_t bytes) {
        std::lock_guard<std::mutex> lock(lent.mutex);
        if (!lent.memory) {
            lent.memory.emplace(*lent.owner, ggml_new_tensor_1d(lent.context.get(), GGML_TYPE_I8, bytes), lent.band);
        }
        return lent.memory->tensor->data;
    });
    owner.enqueue(graph);
    owner.wait();
    ggml_tuner_lend_workspace(nullptr);
    const bool intact = !lent.memory || lent.memory->intact();
    lent.memory.reset();
    return intact;
}
