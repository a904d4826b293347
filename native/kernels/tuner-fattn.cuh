// What a launch of upstream's tile kernel and one of its MMA kernel for attention have in common.
#pragma once

#include "../ggml-cuda/fattn-common.cuh"
#include "tuner-attention.h"
#include "tuner-unfused.cuh"

#include <cstring>

namespace tuner {

// For each tile of tokens of each sequence, the cell behind the last step that one of them sees.
template <int tile_tokens>
static __global__ void __launch_bounds__(TUNER_DEPTH_STEP) find_mask_ends(tuner_strided mask, int tokens, int depth, int * ends) {
    __shared__ int steps[TUNER_DEPTH_STEP];
    const int      first = blockIdx.x * tile_tokens, last = min(first + tile_tokens, tokens);

    int step = depth / TUNER_DEPTH_STEP;
    for (; step > 0; --step) {
        bool seen = false;
        for (int token = first; token < last; ++token) {
            const half * row = reinterpret_cast<const half *>(mask.data + blockIdx.y * mask.sequence + token * mask.row);
            seen |= __half2float(row[(step - 1) * TUNER_DEPTH_STEP + threadIdx.x]) > -FLT_MAX;
        }
        if (seen) {
            break;
        }
    }
    steps[threadIdx.x] = step;
    for (int others = TUNER_DEPTH_STEP / 2; others > 0; others /= 2) {
        __syncthreads();
        if (int(threadIdx.x) < others) {
            steps[threadIdx.x] = max(steps[threadIdx.x], steps[threadIdx.x + others]);
        }
    }
    if (threadIdx.x == 0) {
        ends[blockIdx.y * gridDim.x + blockIdx.x] = steps[0] * TUNER_DEPTH_STEP;
    }
}

template <typename C> struct fattn_tiling {
    static constexpr int tile_tokens = C::tile_lines / C::tile_heads;

    int   token_tiles, head_tiles, steps;
    // Of the output, and so of blocks if the cache is not split.
    int   tiles;
    int * ends;

    fattn_tiling(const tuner_attention_call & call, carver & parts) :
        token_tiles(divide_up(call.tokens, tile_tokens)),
        head_tiles(divide_up(call.heads / call.kv_heads, C::tile_heads)),
        steps(call.depth / C::step_cells),
        tiles(token_tiles * head_tiles * call.kv_heads * call.sequences),
        // Looking pays only where sequences may differ in length, or a prompt is long.
        ends(parts.take<int>(call.sequences > 1 || call.cells || call.tokens >= 1024 ? token_tiles * call.sequences : 0)) {}

    bool serves(const tuner_attention_call & call) const {
        for (const tuner_strided & tensor : { call.queries, call.keys, call.values, call.mask }) {
            if ((reinterpret_cast<uintptr_t>(tensor.data) | tensor.row | tensor.head | tensor.sequence) % 16) {
                return false;
            }
        }
        // The kernels count steps, and a head's offset, in 32 bits.
        const int64_t farthest = std::max({ int64_t(tiles) * steps, call.keys.head * call.kv_heads, call.values.head * call.kv_heads,
                                            call.queries.sequence * call.sequences });
        return call.head_size == C::head_size && std::strcmp(call.key_type, "f16") == 0 && std::strcmp(call.value_type, "f16") == 0 &&
               call.gpu.warp_size == C::warp_size && size_t(C::shared_bytes) <= call.gpu.shared_bytes && steps > 0 &&
               farthest <= INT32_MAX && call.heads * call.sequences <= 65535;
    }

    // Nothing is launched early: these kernels read their queries too soon for that.
    void run(fattn_kernel_t kernel, dim3 grid, int lanes, const tuner_attention_call & call, float * output, float2 * weights) const {
        const auto            stream = static_cast<cudaStream_t>(call.gpu.stream);
        const tuner_strided & q = call.queries, &k = call.keys, &v = call.values, &mask = call.mask;
        if (ends) {
            find_mask_ends<tile_tokens><<<dim3(token_tiles, call.sequences), TUNER_DEPTH_STEP, 0, stream>>>(mask, call.tokens, call.depth, ends);
        }
        kernel<<<grid, dim3(lanes, C::threads / lanes), C::shared_bytes, stream>>>(
            q.data, k.data, v.data, mask.data, reinterpret_cast<const char *>(call.sinks), ends, call.cells, output, weights, call.scale,
            /* neither ALiBi nor a cap */ 0.0f, 1.0f, 1.0f, 1, 0.0f,
            C::head_size, init_fastdiv_values(call.tokens), call.heads, call.sequences, int(q.row), int(q.head), int(q.sequence),
            C::head_size, call.depth, call.kv_heads, call.sequences, int(k.row), int(k.head), k.sequence, int(v.row), int(v.head), v.sequence,
            call.tokens, 1, call.sequences, int(mask.row), mask.head, mask.sequence);
    }
};

}  // namespace tuner
