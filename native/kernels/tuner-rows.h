// A tunable CPU matmul over ggml's own dot products: what varies is how rows reach the threads.
// docs/search-spaces.md lists the parameters.
#pragma once

#include "tuner-cpu-work.h"

namespace tuner {

template <typename C> struct rows {
    using slot = cpu_work::slot;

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
                        cpu_work::prefetch(weights + C::prefetch_rows * row_bytes, span * cpu.weight_block_bytes);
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
        const char *              input = quantize(*call);
        const std::vector<slot> & slots = cpu_work::slots_of(*call);

        const int64_t count  = int64_t(slots.size());
        const int64_t chunks = (call->problem.rows + C::chunk_rows - 1) / C::chunk_rows;
        const int64_t items  = chunks * ((count + C::tile_columns - 1) / C::tile_columns);
        const bool    wait   = !C::private_input || tuner_output_overlaps_input(call);
        cpu_work::deal<C::mapping>(call->cpu, call->cpu.threads, wait, items, [&](int64_t item) {
            const int64_t first = item / chunks * C::tile_columns;
            sum_chunk(*call, input, item % chunks, slots.data() + first, slots.data() + std::min(first + C::tile_columns, count));
        });
        cpu_work::zero_skipped_slots(*call);
        return 0;
    }
};

}  // namespace tuner
