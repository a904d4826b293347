// Repacked experts over ggml's own products. Stock multiplies by one column at a time, and gives every thread a slice of
// every expert. docs/search-spaces.md lists the parameters.
#pragma once

#include "tuner-cpu-work.h"
#include "tuner-repacked-call.h"

namespace tuner {

// Of `count` rows and one column.
struct upstreams_product {
    static bool serves(const tuner_repacked_call &) { return true; }

    static void multiply(const tuner_repacked_call & whole, float * output, const char * weights, const char * input, int count) {
        whole.by_one(int(whole.call.problem.k), output, whole.call.problem.rows, weights, input, 1, count);
    }
};

template <typename C, typename Product = upstreams_product> struct repacked {
    using slot = cpu_work::slot;

    // Slots of one expert.
    struct tile {
        const slot * slots;
        int          count;

        int in_fours() const { return count / 4 * 4; }
    };

    static const tuner_repacked_call & whole(const tuner_call & call) {
        return reinterpret_cast<const tuner_repacked_call &>(call);
    }

    // A thread reads its inputs only when it comes to them, so no output may overlap them.
    static int64_t workspace_bytes(const tuner_call * call) {
        const bool serves = (call->problem.operands & ~TUNER_EXPERT_INPUTS) == TUNER_REPACKED &&
                            C::chunk_rows % whole(*call).group_rows == 0 && !tuner_output_overlaps_input(call) &&
                            Product::serves(whole(*call));
        return serves ? 0 : TUNER_DECLINE;
    }

    static const std::vector<tile> & tiles_of(const tuner_call & call) {
        thread_local std::vector<tile> tiles;
        tiles.clear();
        for (const slot & s : cpu_work::slots_of(call)) {
            if (tiles.empty() || tiles.back().count == C::tile_columns || tiles.back().slots->expert != s.expert) {
                tiles.push_back({ &s, 0 });
            }
            ++tiles.back().count;
        }
        return tiles;
    }

    static size_t column_bytes(const tuner_call & call) {
        return call.problem.k / call.cpu.block_size * call.cpu.input_block_bytes;
    }

    static void quantize(const tuner_call & call, const tile & t, char * to) {
        const int64_t                   k = call.problem.k;
        thread_local std::vector<float> four;
        four.resize(4 * k);
        for (int i = 0; i < t.count; ++i) {
            const float * column = call.input + t.slots[i].column * k;
            if (i >= t.in_fours()) {
                call.cpu.quantize(column, to + i * column_bytes(call), k);
                continue;
            }
            std::copy_n(column, k, four.data() + i % 4 * k);
            if (i % 4 == 3) {
                whole(call).quantize_four(four.data(), to + (i - 3) * column_bytes(call), 4, k);
            }
        }
    }

    // `count` rows from `row` on.
    static void multiply(const tuner_call & call, const tile & t, const char * input, int64_t row, int count) {
        const int64_t rows    = call.problem.rows;
        const int     k       = int(call.problem.k);
        const char *  weights = static_cast<const char *>(call.weights) + (t.slots->expert * rows + row) * call.row_bytes;
        if (C::prefetch_rows > 0 && row + count < rows) {
            cpu_work::prefetch(weights + count * call.row_bytes, std::min<int64_t>(C::prefetch_rows, rows - row - count) * call.row_bytes);
        }
        if (t.in_fours()) {
            thread_local std::vector<float> sums(C::tile_columns * C::chunk_rows);
            whole(call).by_fours(k, sums.data(), count, weights, input, t.in_fours(), count);
            for (int i = 0; i < t.in_fours(); ++i) {
                std::copy_n(sums.data() + i * count, count, call.output + t.slots[i].output * rows + row);
            }
        }
        for (int i = t.in_fours(); i < t.count; ++i) {
            Product::multiply(whole(call), call.output + t.slots[i].output * rows + row, weights, input + i * column_bytes(call), count);
        }
    }

    static int launch(const tuner_call * call) {
        const std::vector<tile> & tiles   = tiles_of(*call);
        const int64_t             rows    = call->problem.rows;
        const int64_t             chunks  = (rows + C::chunk_rows - 1) / C::chunk_rows;
        const int                 threads = std::max(call->cpu.threads * C::thread_quarters / 4, 1);

        thread_local std::vector<char> input;
        input.resize(C::tile_columns * column_bytes(*call));
        const tile * held = nullptr;

        cpu_work::zero_skipped_slots(*call);
        cpu_work::deal<C::mapping>(call->cpu, threads, false, int64_t(tiles.size()) * chunks, [&](int64_t item) {
            const tile & t = tiles[item / chunks];
            // A token's experts may all read one column.
            if (held != &t && !(held && held->count == 1 && t.count == 1 && held->slots->column == t.slots->column)) {
                quantize(*call, t, input.data());
            }
            held              = &t;
            const int64_t row = item % chunks * C::chunk_rows;
            multiply(*call, t, input.data(), row, int(std::min<int64_t>(C::chunk_rows, rows - row)));
        });
        return 0;
    }
};

}  // namespace tuner
