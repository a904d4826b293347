// One instantiation of upstream's attention kernel for matrix cores, with our tile sizes and split.
#pragma once

#include "../ggml-cuda/fattn-mma-f16.cuh"
#include "tuner-fattn.cuh"

namespace tuner {

template <typename C> struct fattn_mma {
    static constexpr int tile_tokens = fattn_tiling<C>::tile_tokens;

    // The blocks share out all tiles' steps evenly, and a second kernel joins a tile that several have worked on.
    struct layout {
        carver          parts;
        fattn_tiling<C> tiling;
        int             blocks;
        float2 *        seams;

        layout(const tuner_attention_call & call, void * workspace) : parts{ static_cast<char *>(workspace) }, tiling(call, parts) {
            const int64_t wanted = C::blocks_per_cu ? C::blocks_per_cu * call.gpu.multiprocessors : tiling.tiles;
            blocks               = int(std::clamp<int64_t>(int64_t(tiling.tiles) * tiling.steps, 1, wanted));
            // As many for each tile are joined sooner, which is worth a few idle ones.
            if (16 * (blocks % tiling.tiles) <= blocks) {
                blocks -= blocks % tiling.tiles;
            }
            seams = parts.take<float2>(tiling.tiles % blocks ? int64_t(blocks) * C::tile_lines * (2 + C::head_size / 2) : 0);
        }
    };

    // Elsewhere upstream compiles the kernel to a trap.
    static bool has_code_for(int cc) {
        if (amd_wmma_available(cc)) {
            return C::tile_heads > 1 && C::head_size <= 256;
        }
        if (amd_mfma_available(cc)) {
            return C::head_size <= 256 || C::tile_lines >= 32;
        }
        return ampere_mma_available(cc) || (turing_mma_available(cc) && C::tile_lines <= 32);
    }

    static int64_t workspace_bytes(const tuner_attention_call * call) {
        const layout at(*call, nullptr);
        // A tile that reaches past the last head would read a sink there.
        const bool overhangs = call->sinks && call->heads / call->kv_heads % C::tile_heads;
        return at.tiling.serves(*call) && has_code_for(call->gpu.compute_capability) && !overhangs ? at.parts.used : TUNER_DECLINE;
    }

    static void join(const tuner_attention_call & call, const layout & at) {
        const auto              stream = static_cast<cudaStream_t>(call.gpu.stream);
        const fattn_tiling<C> & t      = at.tiling;
        const int               group = call.heads / call.kv_heads, per_cache_head = t.token_tiles * t.head_tiles;
        const auto              by    = [](int divisor) { return init_fastdiv_values(divisor); };
        if (at.blocks % t.tiles == 0) {
            flash_attn_stream_k_fixup_uniform<C::head_size, tile_tokens, C::tile_heads>
                <<<dim3(t.tiles, tile_tokens, C::tile_heads), C::head_size, 0, stream>>>(
                    call.output, at.seams, call.tokens, call.heads, call.kv_heads, at.blocks, group, at.blocks / t.tiles,
                    by(per_cache_head * call.kv_heads), by(per_cache_head), by(t.token_tiles));
        } else {
            flash_attn_stream_k_fixup_general<C::head_size, tile_tokens, C::tile_heads>
                <<<dim3(at.blocks, tile_tokens, C::tile_heads), C::head_size, 0, stream>>>(
                    call.output, at.seams, call.tokens, call.heads, group, t.steps * t.tiles, by(t.steps * per_cache_head * call.kv_heads),
                    by(t.steps * per_cache_head), by(t.steps * t.token_tiles), by(t.steps));
        }
    }

    static int launch(const tuner_attention_call * call) {
        const fattn_kernel_t kernel = flash_attn_ext_f16<C::head_size, C::head_size, tile_tokens, C::tile_heads, false, false, false>;
        const layout         at(*call, call->workspace);
        if (const int error = allow_shared_bytes(kernel, C::shared_bytes)) {
            return error;
        }
        at.tiling.run(kernel, dim3(at.blocks), C::warp_size, *call, call->output, at.seams);
        if (at.seams) {
            join(*call, at);
        }
        return cudaGetLastError();
    }
};

}  // namespace tuner
