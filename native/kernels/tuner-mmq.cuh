// One instantiation of upstream's MMQ kernel, with our tile sizes (see tuner-mmq-tables.cuh) and a pinned launch.
#pragma once

#include "../ggml-cuda/mmq.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

// mmq_get_nbytes_shared(), as a constant of the device that is being compiled for.
template <typename C> constexpr __device__ int mmq_shared_bytes() {
    constexpr auto         row   = ggml_cuda_mmq_get_config(C::type, C::tile_columns, C::ragged, GGML_PREC_Q8);
    constexpr tile_x_sizes dp4a  = mmq_get_dp4a_tile_x_sizes(C::type, C::tile_rows);
    constexpr int          words = row.use_mma_data_layout() ? C::tile_rows * ggml_cuda_mmq_get_sram_stride(row.sram_layout)
                                                             : dp4a.qs + dp4a.dm + dp4a.sc;
    return 4 * (C::tile_columns + words) + GGML_PAD(C::tile_columns * sizeof(block_q8_1_mmq), 4 * row.nthreads);
}

template <int bytes> __device__ __forceinline__ void claim_shared(int * out) {
    __shared__ volatile char claimed[bytes];
    claimed[threadIdx.x] = char(*out);
    *out                 = claimed[*out];
}

template <typename C> struct mmq {
    static constexpr int threads      = C::nwarps * C::warp_size;
    static constexpr int block_values = ggml_cuda_type_traits<C::type>::qk;
    // With the gate fused, half of a tile's rows are the gate's.
    static constexpr int output_rows = C::fuse_gate ? C::tile_rows / 2 : C::tile_rows;
    static constexpr bool can_fuse   = !C::ragged && ggml_cuda_mmq_fusion_supported(C::type);

    static_assert(!(C::fuse_gate && C::stream_k), "the fused kernel needs all of k in one block");
    static_assert(128 % C::tile_rows == 0, "upstream only checks the last rows where their count is no multiple of 128");

    struct layout {
        int       row_tiles, column_tiles, blocks;
        bool      fix_up;
        int64_t   bytes;
        int *     input;
        float *   last_tiles;
        int32_t * input_order, *output_order;
        ggml_cuda_mm_id_tile_spec * tiles;
        plain_sums                  sums;

        layout(const tuner_call & call, void * workspace) {
            const tuner_problem & p     = call.problem;
            const int64_t         slots = tuner_slots(&p);
            row_tiles                   = int(divide_up<int64_t>(p.rows, output_rows));
            column_tiles                = int(divide_up<int64_t>(slots, C::tile_columns)) + p.experts;
            const int64_t all_tiles     = int64_t(row_tiles) * column_tiles;
            blocks = int(std::min<int64_t>(C::stream_k * call.gpu.multiprocessors, all_tiles * divide_up<int64_t>(p.k, MMQ_ITER_K)));
            fix_up = C::stream_k && all_tiles % std::max(blocks, 1) != 0;

            // The last tile is read whole, in rounds of all threads, however few of its columns exist.
            const int64_t overhang = GGML_PAD(C::tile_columns * sizeof(block_q8_1_mmq) / sizeof(int), threads);
            carver        parts    = { static_cast<char *>(workspace) };
            input        = parts.take<int>(slots * GGML_PAD(p.k, MATRIX_ROW_PADDING) / QK8_1_MMQ * sizeof(block_q8_1_mmq) / sizeof(int) + overhang);
            last_tiles   = parts.take<float>(fix_up ? int64_t(blocks) * C::tile_rows * C::tile_columns : 0);
            sums         = C::fuse_gate ? plain_sums{ call.output, nullptr } : plain_sums::of(call, parts);
            input_order  = parts.take<int32_t>(p.experts ? slots : 0);
            output_order = parts.take<int32_t>(p.experts ? slots + C::tile_columns : 0);
            tiles        = parts.take<ggml_cuda_mm_id_tile_spec>(p.experts ? column_tiles : 0);
            bytes        = parts.used;
        }
    };

    static int shared_bytes(const tuner_gpu & gpu) {
        const int cc = gpu.compute_capability;
        return int(mmq_get_nbytes_shared(ggml_cuda_mmq_get_config(C::type, C::tile_columns, C::ragged, cc, GGML_PREC_Q8), cc));
    }

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const layout          at(*call, nullptr);
        const bool            fusion_fits =
            C::fuse_gate ? can_fuse && (p.operands & ~TUNER_EXPERT_INPUTS) == TUNER_GATE && turing_mma_available(call->gpu.compute_capability)
                         : can_run_unfused(p);
        // The kernel counts weight blocks, input words and steps in 32 bits.
        const int64_t row_blocks  = p.k / block_values;
        const bool    indices_fit = row_blocks * p.rows * std::max(p.experts, 1) <= INT32_MAX && at.bytes / 4 <= INT32_MAX &&
                                 row_blocks * at.row_tiles * at.column_tiles < 1 << 30 && at.row_tiles <= 65535 &&
                                 at.column_tiles <= 65535;
        const bool device_fits = call->gpu.warp_size == C::warp_size && size_t(shared_bytes(call->gpu)) <= call->gpu.shared_bytes;
        return fusion_fits && indices_fit && device_fits && (C::ragged || !ggml_cuda_mmq_needs_fallback(p.rows)) ? at.bytes : TUNER_DECLINE;
    }

    static int multiply(const tuner_call & call, const layout & at, const void * matrix, float * output) {
        constexpr auto        kernel = mul_mat_q<C::type, C::tile_columns, C::ragged, GGML_PREC_Q8, C::fuse_gate && can_fuse>;
        const tuner_problem & p      = call.problem;
        const auto            stream = static_cast<cudaStream_t>(call.gpu.stream);
        const int             rows = int(p.rows), slots = int(tuner_slots(&p)), row_blocks = int(p.k / block_values);
        const int             shared = shared_bytes(call.gpu);
        const uint3 one = init_fastdiv_values(1), k_blocks = init_fastdiv_values(row_blocks), column_tiles = init_fastdiv_values(at.column_tiles);

        dim3 grid(at.column_tiles, at.row_tiles);
#ifdef GGML_USE_HIP
        // The kernel expects the experts' tiles the other way round here.
        grid = p.experts ? dim3(at.row_tiles, at.column_tiles) : grid;
#else
        if (const int error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared)) {
            return error;
        }
#endif
        const glu         op     = glu_named(p.glu);
        const ggml_glu_op glu_op = op == glu::geglu        ? GGML_GLU_OP_GEGLU
                                   : op == glu::swiglu_oai ? GGML_GLU_OP_SWIGLU_OAI
                                   : op == glu::swiglu_clamp ? GGML_GLU_OP_SWIGLU_CLAMP
                                                             : GGML_GLU_OP_SWIGLU;
        kernel<<<C::stream_k ? dim3(at.blocks) : grid, dim3(C::warp_size, C::nwarps), shared, stream>>>(
            static_cast<const char *>(matrix), static_cast<const char *>(C::fuse_gate ? call.gate : nullptr), at.input,
            at.output_order, at.tiles, output, at.last_tiles, nullptr, glu_op, call.glu_limit, nullptr, nullptr, k_blocks,
            rows, slots, row_blocks, slots, rows, one, one, p.experts ? rows * row_blocks : 0, 0, 0, one, one, 0, 0, 0, column_tiles);
        if constexpr (C::stream_k > 0) {
            if (at.fix_up) {
                const dim3 block(C::warp_size, GGML_CUDA_CC_IS_GCN(call.gpu.compute_capability) ? C::nwarps : C::nwarps / 2);
                mul_mat_q_stream_k_fixup<C::type, C::tile_columns, C::ragged, GGML_PREC_Q8>
                    <<<dim3(at.blocks, C::tile_rows / C::warp_size), block, 0, stream>>>(
                        at.output_order, at.tiles, output, at.last_tiles, k_blocks, rows, slots, rows, one, 0, one, 0, column_tiles);
            }
        }
        return cudaGetLastError();
    }

    static int launch(const tuner_call * call) {
        const layout at(*call, call->workspace);
        call->gpu.upstream->prepare_mmq(call->gpu.context, C::tile_columns, at.input, at.input_order, at.output_order, at.tiles);
        int error = at.sums.gate ? multiply(*call, at, call->gate, at.sums.gate) : 0;
        if (!error) {
            error = multiply(*call, at, call->weights, at.sums.weights);
        }
        return error || C::fuse_gate ? error : finish(*call, at.sums);
    }
};

}  // namespace tuner
