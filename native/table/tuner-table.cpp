// GGML_TUNER=off       run stock
// GGML_TUNER_LOG=1     print each problem's first hit or miss, and the counts at exit
// GGML_TUNER_FORCE=N   ignore shapes: of the kernels that can serve a call, run the Nth (for test-backend-ops)
#define TUNER_TABLE_BUILD
#include "tuner-table.h"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

namespace {

std::string variable(const char * name) {
    const char * value = std::getenv(name);
    return value ? value : "";
}

bool same(const char * a, const char * b) {
    return std::strcmp(a, b) == 0;
}

bool on_gpu(const char * target) {
    return std::strncmp(target, "cpu-", 4) != 0;
}

bool covers(const tuner_key & entry, const tuner_key & call) {
    return std::equal(entry.numbers, entry.numbers + TUNER_KEY_NUMBERS, call.numbers) && entry.low <= call.low &&
           call.high <= entry.high && same(entry.variant, call.variant);
}

struct tally {
    size_t                          workspace_bytes = 0;
    std::map<std::string, uint64_t> by_tensor;
};

struct table {
    const bool        off   = variable("GGML_TUNER") == "off";
    const bool        log   = std::atoi(variable("GGML_TUNER_LOG").c_str()) != 0;
    const std::string force = variable("GGML_TUNER_FORCE");

    std::vector<tuner_entry> built_in;
    std::vector<tuner_entry> entries;
    uint64_t                 generation = 0;
    bool                     counting   = log;
    void * (*lend)(size_t)              = nullptr;
    const tuner_stopwatch * stopwatch   = nullptr;
    tuner_defer_fn          defer       = nullptr;

    std::atomic<bool> split{ false };

    std::mutex                                                         mutex;
    std::map<const void *, uint64_t>                                   generation_seen;
    std::map<std::tuple<std::string, std::string, std::string>, tally> tallies;  // by target, problem, kernel

    tuner_choice find(const tuner_request & request) const {
        if (split && on_gpu(request.target)) {
            return {};
        }
        std::vector<tuner_choice> able;
        for (const tuner_entry & entry : entries) {
            if ((force.empty() && !covers(entry.key, request.key)) || !same(entry.target, request.target) ||
                !same(entry.key.op, request.key.op) || !same(entry.key.type, request.key.type)) {
                continue;
            }
            const int64_t bytes = entry.kernel->workspace_bytes(request.call);
            if (bytes == TUNER_DECLINE) {
                continue;
            }
            if (force.empty()) {
                return { entry.kernel, size_t(bytes), nullptr };
            }
            if (std::none_of(able.begin(), able.end(), [&](const tuner_choice & c) { return c.kernel == entry.kernel; })) {
                able.push_back({ entry.kernel, size_t(bytes), nullptr });
            }
        }
        return able.empty() ? tuner_choice{} : able[std::strtoul(force.c_str(), nullptr, 10) % able.size()];
    }

    void count(const tuner_request & request, const tuner_choice & choice, const char * tensor) {
        char problem[4096];
        request.spell(request.call, problem, sizeof(problem));
        const char *                kernel = choice.kernel ? choice.kernel->name : "stock";
        std::lock_guard<std::mutex> lock(mutex);
        tally &                     seen = tallies[{ request.target, problem, kernel }];
        if (log && seen.by_tensor.empty()) {
            std::fprintf(stderr, "tuner: %s %s %s %s\n", choice.kernel ? "hit" : "miss", request.target, problem, kernel);
        }
        seen.workspace_bytes = choice.workspace_bytes;
        ++seen.by_tensor[tensor];
    }

    ~table() {
        if (!log) {
            return;
        }
        std::map<std::string, uint64_t> by_kernel;
        for (const auto & [what, seen] : tallies) {
            for (const auto & tensor : seen.by_tensor) {
                by_kernel[std::get<2>(what)] += tensor.second;
            }
        }
        for (const auto & [kernel, dispatches] : by_kernel) {
            std::fprintf(stderr, "tuner: %" PRIu64 " dispatches of %s\n", dispatches, kernel.c_str());
        }
    }
};

table & the_table() {
    static table instance;
    return instance;
}

}  // namespace

bool ggml_tuner_active(void) {
    const table & t = the_table();
    return t.counting || !t.entries.empty();
}

tuner_choice ggml_tuner_choose(const tuner_request * request, const char * tensor) {
    table &      t      = the_table();
    tuner_choice choice = t.find(*request);
    if (t.defer) {
        return {};
    }
    if (t.lend && choice.workspace_bytes > 0) {
        choice.lent_workspace = t.lend(choice.workspace_bytes);
    }
    if (t.counting && tensor) {
        t.count(*request, choice, tensor);
    }
    return choice;
}

bool ggml_tuner_table_changed(const void * backend_context) {
    table & t = the_table();
    if (t.generation == 0) {
        return false;
    }
    std::lock_guard<std::mutex> lock(t.mutex);
    uint64_t &                  seen    = t.generation_seen[backend_context];
    const bool                  changed = seen != t.generation;
    seen                                = t.generation;
    return changed;
}

bool ggml_tuner_offer_stopwatch(const tuner_stopwatch * stopwatch) {
    the_table().stopwatch = stopwatch;
    return true;
}

void ggml_tuner_tensors_are_split(void) {
    table & t = the_table();
    if (!t.split.exchange(true) &&
        std::any_of(t.entries.begin(), t.entries.end(), [](const tuner_entry & entry) { return on_gpu(entry.target); })) {
        std::fprintf(stderr, "tuner: the GPUs run stock kernels; only --split-mode layer or none uses the tuned ones\n");
    }
}

void ggml_tuner_add(const tuner_entry * entries, size_t count) {
    table & t = the_table();
    if (!t.off) {
        t.built_in.insert(t.built_in.end(), entries, entries + count);
        t.entries = t.built_in;
    }
}

void ggml_tuner_remove(const tuner_entry * entries, size_t count) {
    const auto leaves = [&](const tuner_entry & entry) {
        return std::any_of(entries, entries + count, [&](const tuner_entry & own) { return own.kernel == entry.kernel; });
    };
    for (auto * list : { &the_table().built_in, &the_table().entries }) {
        list->erase(std::remove_if(list->begin(), list->end(), leaves), list->end());
    }
}

void ggml_tuner_install(const tuner_entry * entries, size_t count) {
    table & t = the_table();
    t.entries.assign(entries, entries + count);
    ++t.generation;
}

void ggml_tuner_install_built_in(void) {
    ggml_tuner_install(the_table().built_in.data(), the_table().built_in.size());
}

void ggml_tuner_count(bool on) {
    table & t = the_table();
    t.tallies.clear();
    t.counting = on;
    ++t.generation;  // a replayed graph would pass the hooks by, uncounted
}

void ggml_tuner_each_dispatch(tuner_dispatch_fn visit, void * user) {
    for (const auto & [what, seen] : the_table().tallies) {
        const auto & [target, problem, kernel] = what;
        for (const auto & [tensor, count] : seen.by_tensor) {
            visit(user, target.c_str(), problem.c_str(), kernel.c_str(), seen.workspace_bytes, tensor.c_str(), count);
        }
    }
}

void ggml_tuner_lend_workspace(void * (*allocate)(size_t)) {
    the_table().lend = allocate;
    ++the_table().generation;
}

void ggml_tuner_rehearse(tuner_defer_fn defer) {
    the_table().defer = defer;
}

tuner_defer_fn ggml_tuner_rehearsal(void) {
    return the_table().defer;
}

const tuner_stopwatch * ggml_tuner_stopwatch(void) {
    return the_table().stopwatch;
}

// Compiled into this file, because a static link drops an object that only registers itself.
#include "tuner-entries-cpu.h"
