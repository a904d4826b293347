// A tunable CPU matmul over ggml's own dot products: what varies is how rows reach the threads.
// docs/search-spaces.md lists the parameters.
#pragma once

#include "tuner-matmul.h"

#include <algorithm>
#include <vector>

#ifdef _MSC_VER
#    include <intrin.h>
#endif

namespace tuner {

inline void prefetch_line(const char * address) {
#if !defined(_MSC_VER) || defined(__clang__)
    __builtin_prefetch(address);
#elif defined(_M_ARM64)
    __prefetch(address);
#else
    _mm_prefetch(address, _MM_HINT_T0);
#endif
}

template <typename C> struct rows {
    enum { contiguous, interleaved, on_demand };

    static int64_t input_blocks(const tuner_call & call) {
        return call.problem.k / call.cpu.block_size * tuner_input_columns(&call.problem);
    }

    static int64_t workspace_bytes(const tuner_call * call) {
        if ((call->problem.operands & ~TUNER_EXPERT_INPUTS) != 0 || !call->cpu.dot || !call->cpu.quantize) {
            return TUNER_DECLINE;
        }
        // Where the input stays float32, the graph's plan has reserved no room for a copy.
        if (!C::private_input && call->cpu.input_block_bytes == call->cpu.block_size * sizeof(float)) {
            return TUNER_DECLINE;
        }
        return C::private_input ? 0 : input_blocks(*call) * call->cpu.input_block_bytes;
    }

    // Quantizing the whole input in every thread costs less than a barrier when it is small.
    static const char * quantize(const tuner_call & call) {
        const tuner_cpu & cpu    = call.cpu;
        const int64_t     blocks = input_blocks(call);
        if constexpr (C::private_input) {
            thread_local std::vector<char> own;
            own.resize(blocks * cpu.input_block_bytes);
            cpu.quantize(call.input, own.data(), blocks * cpu.block_size);
            return own.data();
        } else {
            const int64_t first  = blocks * cpu.thread / cpu.threads;
            const int64_t end    = blocks * (cpu.thread + 1) / cpu.threads;
            char *        shared = static_cast<char *>(call.workspace);
            cpu.quantize(call.input + first * cpu.block_size, shared + first * cpu.input_block_bytes,
                         (end - first) * cpu.block_size);
            return shared;
        }
    }

    struct slot {
        int32_t expert, column, output;
    };

    // Sorted by expert, so that the slots of a tile mostly share their weights.
    static const std::vector<slot> & slots_of(const tuner_call & call) {
        const tuner_problem &          p    = call.problem;
        const int32_t                  used = p.experts ? p.experts_used : 1;
        thread_local std::vector<slot> slots;
        slots.resize(tuner_slots(&p));
        for (int32_t i = 0; i < int32_t(slots.size()); ++i) {
            slots[i] = { p.experts ? call.ids[i / used * call.ids_stride + i % used] : 0,
                         p.operands & TUNER_EXPERT_INPUTS ? i : i / used, i };
        }
        if (p.experts && p.batch_max > 1) {
            std::stable_sort(slots.begin(), slots.end(), [](const slot & a, const slot & b) { return a.expert < b.expert; });
        }
        return slots;
    }

    // `chunk_rows` rows for the slots from `first` to `last`.
    static void sum_chunk(const tuner_call & call, const char * input, int64_t chunk, const slot * first, const slot * last) {
        const tuner_cpu & cpu       = call.cpu;
        const int64_t     n_rows    = call.problem.rows;
        const int64_t     blocks    = call.problem.k / cpu.block_size;
        const int64_t     tile      = C::tile_k ? std::max<int64_t>(C::tile_k / cpu.block_size, 1) : blocks;
        const int64_t     row_bytes = blocks * cpu.weight_block_bytes;
        const int64_t     end       = std::min(n_rows, (chunk + 1) * C::chunk_rows);
        for (int64_t block = 0; block < blocks; block += tile) {
            const int64_t span = std::min(tile, blocks - block);
            for (int64_t row = chunk * C::chunk_rows; row < end; ++row) {
                for (const slot * s = first; s != last; ++s) {
                    const char * weights = static_cast<const char *>(call.weights) + (s->expert * n_rows + row) * row_bytes +
                                           block * cpu.weight_block_bytes;
                    if (C::prefetch_rows > 0 && row + C::prefetch_rows < n_rows && (s == first || s[-1].expert != s->expert)) {
                        for (size_t at = 0; at < span * cpu.weight_block_bytes; at += 64) {
                            prefetch_line(weights + C::prefetch_rows * row_bytes + at);
                        }
                    }
                    float sum;
                    cpu.dot(int(span * cpu.block_size), &sum, 0, weights, 0,
                            input + (s->column * blocks + block) * cpu.input_block_bytes, 0, 1);
                    float & out = call.output[s->output * n_rows + row];
                    out         = block == 0 ? sum : out + sum;
                }
            }
        }
    }

    static int launch(const tuner_call * call) {
        const tuner_cpu &         cpu   = call->cpu;
        const char *              input = quantize(*call);
        const std::vector<slot> & slots = slots_of(*call);
        if (C::mapping == on_demand && cpu.thread == 0) {
            cpu.counter_set(cpu.pool, cpu.threads);
        }
        if (!C::private_input || C::mapping == on_demand || tuner_output_overlaps_input(call)) {
            cpu.barrier(cpu.pool);
        }

        const int64_t count  = int64_t(slots.size());
        const int64_t chunks = (call->problem.rows + C::chunk_rows - 1) / C::chunk_rows;
        const int64_t items  = chunks * ((count + C::tile_columns - 1) / C::tile_columns);
        const auto    work   = [&](int64_t item) {
            const int64_t first = item / chunks * C::tile_columns;
            sum_chunk(*call, input, item % chunks, slots.data() + first, slots.data() + std::min(first + C::tile_columns, count));
        };
        if constexpr (C::mapping == contiguous) {
            for (int64_t item = items * cpu.thread / cpu.threads; item < items * (cpu.thread + 1) / cpu.threads; ++item) {
                work(item);
            }
        } else {
            for (int64_t item = cpu.thread; item < items;
                 item         = C::mapping == interleaved ? item + cpu.threads : cpu.counter_add(cpu.pool, 1)) {
                work(item);
            }
        }
        return 0;
    }
};

}  // namespace tuner
