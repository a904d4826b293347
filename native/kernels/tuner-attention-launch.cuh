// The host's side of our attention kernels: which calls a config serves, how it splits the cache, and its launches.
#pragma once

#include "tuner-attention-block.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

// `K` has the kernel, its sizes, and the devices that it runs on.
template <typename C, typename K> struct attention_solver {
    static constexpr int max_grid = 65535;

    struct layout {
        int      lines, tiles, splits;
        float4 * values;
        float2 * weights;
        int64_t  bytes;

        layout(const tuner_attention_call & call, void * workspace) {
            const int steps = call.depth / K::step_cells;
            lines           = call.sequences * call.tokens * call.heads;
            tiles           = divide_up(call.tokens * (call.heads / call.kv_heads), K::tile_lines) * call.kv_heads;
            // Where the tiles alone keep most of the device busy, a short cache is not worth merging the splits.
            const int64_t unsplit = int64_t(tiles) * call.sequences;
            const bool    whole   = 4 * unsplit >= 3 * call.gpu.multiprocessors && call.depth < 16 * K::tile_lines;
            const int     filling = whole ? 1 : int(C::blocks_per_cu * call.gpu.multiprocessors / unsplit);
            splits                = divide_up(steps, divide_up(steps, std::clamp(filling, divide_up(steps, most_steps), steps)));

            carver parts = { static_cast<char *>(workspace) };
            values       = parts.take<float4>(splits > 1 ? int64_t(lines) * splits * (C::head_size / 4) : 0);
            weights      = parts.take<float2>(splits > 1 ? int64_t(lines) * splits : 0);
            bytes        = parts.used;
        }
    };

    static bool aligned(const tuner_strided & tensor, int to) {
        return (reinterpret_cast<uintptr_t>(tensor.data) | tensor.row | tensor.head | tensor.sequence) % to == 0;
    }

    // A kernel that copies a cell in pieces needs it aligned to those, though not each head within it.
    template <ggml_type type> static bool readable(const tuner_strided & cache) {
        return aligned(cache, cached_row<type, C::head_size>::alignment) && aligned({ cache.data, cache.row, 0, cache.sequence }, K::piece_bytes);
    }

    static int64_t workspace_bytes(const tuner_attention_call * call) {
        if (call->head_size != C::head_size || std::strcmp(call->key_type, C::key_name) != 0 || std::strcmp(call->value_type, C::value_name) != 0 ||
            call->gpu.warp_size != C::warp_size || !K::runs_on(call->gpu) || call->sequences > max_grid || call->depth == 0 ||
            !aligned(call->queries, 16) || !aligned(call->mask, 16) || reinterpret_cast<uintptr_t>(call->output) % 16 ||
            !readable<C::key_type>(call->keys) || !readable<C::value_type>(call->values) ||
            size_t(K::shared_bytes + 2 * most_steps) > call->gpu.shared_bytes) {
            return TUNER_DECLINE;
        }
        const layout at(*call, nullptr);
        return at.splits <= max_grid && int64_t(at.lines) * at.splits <= INT32_MAX ? at.bytes : TUNER_DECLINE;
    }

    template <int teams> static int join(const tuner_gpu & gpu, const attention_args & a, int lines) {
        const int blocks = divide_up(lines, join_attention_threads / (C::head_size / 4 * teams));
        return tuner::launch(gpu, join_attention<C::head_size, teams>, blocks, join_attention_threads, 0, a, lines);
    }

    static attention_args arguments(const tuner_attention_call & call, const layout & at) {
        return { call.queries, call.keys, call.values, call.mask, call.cells, call.sinks, call.output, at.values, at.weights,
                 call.heads, call.kv_heads, call.heads / call.kv_heads, call.tokens, call.depth, at.splits, call.scale * log2_e,
                 call.constant_mask };
    }

    static int launch(const tuner_attention_call * call) {
        const layout         at(*call, call->workspace);
        const attention_args a = arguments(*call, at);
        int error = allow_shared_bytes(K::kernel(), K::shared_bytes);
        if (!error) {
            error = tuner::launch(call->gpu, K::kernel(), dim3(at.tiles, at.splits, call->sequences), K::threads, K::shared_bytes, a);
        }
        if (error || at.splits == 1) {
            return error;
        }
        return at.splits > 4 ? join<join_attention_threads / (C::head_size / 4)>(call->gpu, a, at.lines) : join<1>(call->gpu, a, at.lines);
    }
};

}  // namespace tuner
