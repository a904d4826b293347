// A tunable CPU matmul over ggml's own dot products: what varies is how rows reach the threads.
// docs/search-spaces.md lists the parameters.
#pragma once

#include "tuner-abi.h"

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

    static int64_t input_bytes(const tuner_call & call) {
        return call.problem.k / call.cpu.block_size * call.cpu.input_block_bytes;
    }

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        if (p.batch_max != 1 || p.experts != 0 || p.operands != 0 || !call->cpu.dot || !call->cpu.quantize) {
            return TUNER_DECLINE;
        }
        return C::private_input ? 0 : input_bytes(*call);
    }

    // Quantizing the whole input in every thread costs less than a barrier when k is small.
    static const char * quantize(const tuner_call & call) {
        const tuner_cpu & cpu = call.cpu;
        if constexpr (C::private_input) {
            thread_local std::vector<char> own;
            own.resize(input_bytes(call));
            cpu.quantize(call.input, own.data(), call.problem.k);
            return own.data();
        } else {
            const int64_t blocks = call.problem.k / cpu.block_size;
            const int64_t first  = blocks * cpu.thread / cpu.threads;
            const int64_t end    = blocks * (cpu.thread + 1) / cpu.threads;
            char *        shared = static_cast<char *>(call.workspace);
            cpu.quantize(call.input + first * cpu.block_size, shared + first * cpu.input_block_bytes,
                         (end - first) * cpu.block_size);
            return shared;
        }
    }

    static void sum_chunk(const tuner_call & call, const char * input, int64_t chunk) {
        const tuner_cpu & cpu       = call.cpu;
        const int64_t     blocks    = call.problem.k / cpu.block_size;
        const int64_t     tile      = C::tile_k ? std::max<int64_t>(C::tile_k / cpu.block_size, 1) : blocks;
        const int64_t     row_bytes = blocks * cpu.weight_block_bytes;
        const int64_t     end       = std::min(call.problem.rows, (chunk + 1) * C::chunk_rows);
        for (int64_t block = 0; block < blocks; block += tile) {
            const int64_t span = std::min(tile, blocks - block);
            for (int64_t row = chunk * C::chunk_rows; row < end; ++row) {
                const char * weights =
                    static_cast<const char *>(call.weights) + row * row_bytes + block * cpu.weight_block_bytes;
                if (C::prefetch_rows > 0 && row + C::prefetch_rows < call.problem.rows) {
                    for (size_t at = 0; at < span * cpu.weight_block_bytes; at += 64) {
                        prefetch_line(weights + C::prefetch_rows * row_bytes + at);
                    }
                }
                float sum;
                cpu.dot(int(span * cpu.block_size), &sum, 0, weights, 0, input + block * cpu.input_block_bytes, 0, 1);
                call.output[row] = block == 0 ? sum : call.output[row] + sum;
            }
        }
    }

    static int launch(const tuner_call * call) {
        const tuner_cpu & cpu   = call->cpu;
        const char *      input = quantize(*call);
        if (C::mapping == on_demand && cpu.thread == 0) {
            cpu.counter_set(cpu.pool, cpu.threads);
        }
        const bool overlap = call->output < call->input + call->problem.k && call->input < call->output + call->problem.rows;
        if (!C::private_input || C::mapping == on_demand || overlap) {
            cpu.barrier(cpu.pool);
        }

        const int64_t chunks = (call->problem.rows + C::chunk_rows - 1) / C::chunk_rows;
        if constexpr (C::mapping == contiguous) {
            for (int64_t chunk = chunks * cpu.thread / cpu.threads; chunk < chunks * (cpu.thread + 1) / cpu.threads; ++chunk) {
                sum_chunk(*call, input, chunk);
            }
        } else {
            for (int64_t chunk = cpu.thread; chunk < chunks;
                 chunk         = C::mapping == interleaved ? chunk + cpu.threads : cpu.counter_add(cpu.pool, 1)) {
                sum_chunk(*call, input, chunk);
            }
        }
        return 0;
    }
};

}  // namespace tuner
