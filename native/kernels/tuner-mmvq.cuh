// The host's side of the mmvq family: which calls a config serves, the memory that it needs, and its launches.
#pragma once

#include "tuner-mmvq-kernel.cuh"

namespace tuner {

template <typename C, typename... Others> struct mmvq {
    using S = mmvq_shape<C>;

    static constexpr int max_extent = 1 << 26;
    static constexpr int max_slots  = 1024;

    static constexpr bool normalizes_ahead = C::normed && !C::inline_quantize;

    // Every device grants a block 48 KiB without opting in. Some is left for reduce_rows.
    static size_t max_dynamic_bytes(const tuner_gpu & gpu) {
        constexpr size_t by_warp = S::warps_per_row > 1 ? 2 * C::nwarps * S::sums * C::rows_per_thread * sizeof(float) : 0;
        return (C::stages ? gpu.shared_bytes : 48 * 1024) - std::max<size_t>((1 + sizeof...(Others)) * (by_warp + 1024 * C::normed) + 1024, 8 * 1024);
    }

    static size_t dynamic_bytes(const tuner_problem & p) {
        const int64_t blocks = divide_up<int64_t>(p.k / S::block_values, C::split_k);
        return C::stages * S::matrices * std::max({ tile_bytes<C>(int(blocks)), tile_bytes<Others>(int(p.k / Others::block_values))... }) +
               (C::inline_quantize ? C::columns * blocks * S::input_blocks * sizeof(typename S::input_block) : 0);
    }

    // Copies move whole 16-byte units, and the first do not wait for the kernel ahead. The copy engine came with
    // dependent launch.
    static bool can_stage(const tuner_call & call, const matrix_parts & parts) {
        return call.gpu.constant_weights && std::all_of(parts.each, parts.each + parts.count, [&](const matrix_part & part) {
            const int64_t tile   = int64_t(S::tile_rows) * part.row_bytes;
            const bool    copied = C::held < 0 ? call.gpu.dependent_launch : C::held == 0 || tile <= 16 * C::held * S::threads;
            return copied && tile % 16 == 0 && int64_t(part.rows) * part.row_bytes % 16 == 0;
        });
    }

    // A block that quantizes for itself may read the input after another has written its rows over it.
    static bool must_copy_input(const tuner_call & call) {
        return S::reads_floats && !normalizes_ahead && C::split_k == 1 && tuner_output_overlaps_input(&call);
    }

    static size_t input_bytes(const tuner_call & call) {
        const int64_t values = call.problem.k * tuner_input_columns(&call.problem);
        if constexpr (S::reads_floats) {
            return normalizes_ahead || must_copy_input(call) ? values * sizeof(float) : 0;
        } else {
            return values / QK8_1 * sizeof(block_q8_1);
        }
    }

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const bool batch_fits   = C::routed ? tuner_slots(&p) <= max_slots
                                            : p.batch_max == C::columns || (C::columns > 2 && p.batch_max < C::columns);
        const matrix_parts    parts = matrix_parts::of<C, Others...>(*call);
        if (!parts.count || (call->norm != nullptr) != C::normed || (C::split_k > 1 && (C::normed || C::has_siblings)) ||
            !batch_fits || (p.experts != 0) != C::routed || (call->gate != nullptr) != C::gated ||
            glu_named(p.glu) == glu::unknown || call->gpu.warp_size != C::warp_size || p.rows > max_extent ||
            p.k > max_extent || dynamic_bytes(p) > max_dynamic_bytes(call->gpu) || (C::stages && !can_stage(*call, parts))) {
            return TUNER_DECLINE;
        }
        return input_bytes(*call) + (C::split_k > 1 ? C::split_k * S::matrices * p.rows * sizeof(float) : 0);
    }

    static int launch(const tuner_call * call) {
        const int         rows = int(call->problem.rows), k = int(call->problem.k);
        const tuner_gpu & gpu  = call->gpu;
        const mmvq_args   a    = {
            { static_cast<const char *>(call->weights), static_cast<const char *>(call->gate) },
            input_bytes(*call) ? call->workspace : call->input,
            call->output,
            reinterpret_cast<float *>(static_cast<char *>(call->workspace) + input_bytes(*call)),
            rows,
            k / S::block_values,
            int(call->problem.batch_max),
            epilogue::of(*call),
            routing::of(*call),
            { static_cast<const char *>(call->shared_weights), static_cast<const char *>(call->shared_gate) },
            call->shared_output,
            look_ahead::of(gpu, int64_t(C::look_ahead) << 20),
            input_norm::of(*call),
        };
        const int values = k * int(tuner_input_columns(&call->problem));
        const int slots  = C::routed ? a.route.slots + (call->shared_output ? int(call->problem.batch_max) : 0) : 1;

        int error = 0;
        if constexpr (normalizes_ahead) {
            error = tuner::launch(gpu, normalize_input<typename S::input_block>, a.columns, normalize_threads, 0, call->input,
                                  static_cast<typename S::input_block *>(call->workspace), a.norm, k);
        } else if constexpr (!S::reads_floats) {
            error = tuner::launch(gpu, quantize_input, divide_up(values, quantize_span), quantize_threads, 0, call->input,
                                  static_cast<block_q8_1 *>(call->workspace), values);
        } else if (must_copy_input(*call)) {
            error = cudaMemcpyAsync(call->workspace, call->input, input_bytes(*call), cudaMemcpyDeviceToDevice,
                                    static_cast<cudaStream_t>(gpu.stream));
        }

        matrix_parts parts = matrix_parts::of<C, Others...>(*call);

        const int most   = C::blocks_per_cu ? divide_up(C::blocks_per_cu * gpu.multiprocessors, C::split_k * slots) : INT32_MAX;
        const int blocks = parts.share_out(most, S::tile_rows);
        if (!error && C::stages) {
            error = allow_shared_bytes(tuned_mul_mat_vec_q<C, Others...>, max_dynamic_bytes(gpu));
        }
        if (!error) {
            error = tuner::launch(gpu, tuned_mul_mat_vec_q<C, Others...>, dim3(blocks, C::split_k, slots), S::threads,
                                  dynamic_bytes(call->problem), a, parts);
        }
        if (!error && C::split_k > 1) {
            error = tuner::launch(gpu, join_splits<C::gated>, divide_up(rows, join_threads), join_threads, 0, a,
                                  C::split_k);
        }
        return error;
    }
};

}  // namespace tuner
