// One instantiation of upstream's attention kernel for GPUs without matrix cores, with our tile sizes and split.
#pragma once

#include "../ggml-cuda/fattn-tile.cuh"
#include "tuner-fattn.cuh"

namespace tuner {

template <typename C> struct fattn_tile {
    // Also where a wave has 64.
    static constexpr int lanes = 32;

    struct layout {
        carver          parts;
        fattn_tiling<C> tiling;
        int             splits;
        float *         values;
        float2 *        weights;

        layout(const tuner_attention_call & call, void * workspace) : parts{ static_cast<char *>(workspace) }, tiling(call, parts) {
            splits              = std::max(std::min(C::blocks_per_cu * call.gpu.multiprocessors / tiling.tiles, tiling.steps), 1);
            const int64_t lines = splits > 1 ? int64_t(call.sequences) * call.tokens * call.heads * splits : 0;
            values              = parts.take<float>(lines * C::head_size);
            weights             = parts.take<float2>(lines);
        }
    };

    static int64_t workspace_bytes(const tuner_attention_call * call) {
        const layout at(*call, nullptr);
        return at.tiling.serves(*call) && !call->cells && call->heads / call->kv_heads % C::tile_heads == 0 ? at.parts.used : TUNER_DECLINE;
    }

    static int launch(const tuner_attention_call * call) {
        const layout at(*call, call->workspace);
        const dim3   grid(at.tiling.token_tiles, at.splits, at.tiling.tiles / at.tiling.token_tiles);
        at.tiling.run(flash_attn_tile<C::head_size, C::head_size, fattn_tiling<C>::tile_tokens, C::tile_heads, false>, grid, lanes, *call,
                      at.splits > 1 ? at.values : call->output, at.weights);
        if (at.splits > 1) {
            const auto stream = static_cast<cudaStream_t>(call->gpu.stream);
            flash_attn_combine_results<C::head_size>
                <<<dim3(call->tokens, call->heads, call->sequences), C::head_size, at.splits * sizeof(float2), stream>>>(
                    at.values, at.weights, call->output, at.splits);
        }
        return cudaGetLastError();
    }
};

}  // namespace tuner
