// What the CPU's kernels share: the order of the slots, and how work reaches the threads.
#pragma once

#include "tuner-matmul.h"

#include <algorithm>
#include <vector>

#ifdef _MSC_VER
#    include <intrin.h>
#endif

namespace tuner::cpu_work {

inline void prefetch(const char * from, size_t bytes) {
    for (const char * line = from; line < from + bytes; line += 64) {
#if !defined(_MSC_VER) || defined(__clang__)
        __builtin_prefetch(line);
#elif defined(_M_ARM64)
        __prefetch(line);
#else
        _mm_prefetch(line, _MM_HINT_T0);
#endif
    }
}

struct slot {
    int32_t expert, column, output;
};

inline int32_t expert_of(const tuner_call & call, int64_t at) {
    const tuner_problem & p = call.problem;
    return p.experts ? call.ids[at / p.experts_used * call.ids_stride + at % p.experts_used] : 0;
}

// Sorted by expert, so that neighbours mostly share their weights. Without those whose id of -1 says to skip them.
inline const std::vector<slot> & slots_of(const tuner_call & call) {
    const tuner_problem &          p    = call.problem;
    const int32_t                  used = p.experts ? p.experts_used : 1;
    thread_local std::vector<slot> slots;
    slots.clear();
    for (int32_t i = 0; i < tuner_slots(&p); ++i) {
        if (const int32_t expert = expert_of(call, i); expert >= 0) {
            slots.push_back({ expert, p.operands & TUNER_EXPERT_INPUTS ? i : i / used, i });
        }
    }
    if (p.experts && p.batch_max > 1) {
        std::stable_sort(slots.begin(), slots.end(), [](const slot & a, const slot & b) { return a.expert < b.expert; });
    }
    return slots;
}

// This thread's share of them.
inline void zero_skipped_slots(const tuner_call & call) {
    for (int64_t at = call.cpu.thread; at < tuner_slots(&call.problem); at += call.cpu.threads) {
        if (expert_of(call, at) < 0) {
            std::fill_n(call.output + at * call.problem.rows, call.problem.rows, 0.0f);
        }
    }
}

enum mapping { contiguous, interleaved, on_demand };

// Every thread of the pool calls it, and the first `threads` of them work. `wait` is for all to arrive before that.
template <int how, typename Work> void deal(const tuner_cpu & cpu, int threads, bool wait, int64_t items, const Work & work) {
    if (how == on_demand && cpu.thread == 0) {
        cpu.counter_set(cpu.pool, threads);
    }
    if (wait || how == on_demand) {
        cpu.barrier(cpu.pool);
    }
    if (cpu.thread >= threads) {
        return;
    }
    if constexpr (how == contiguous) {
        for (int64_t item = items * cpu.thread / threads; item < items * (cpu.thread + 1) / threads; ++item) {
            work(item);
        }
    } else {
        for (int64_t item = cpu.thread; item < items; item = how == interleaved ? item + threads : cpu.counter_add(cpu.pool, 1)) {
            work(item);
        }
    }
}

}  // namespace tuner::cpu_work
