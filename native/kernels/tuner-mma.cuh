// The host's side of the mma family: which calls a config serves, the memory that it needs, and its launches.
#pragma once

#include "tuner-mma-kernel.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

template <typename C, typename... Others> struct mma {
    using S = mma_shape<C>;
    using U = typename C::unpacker;

    static constexpr int max_extent = 1 << 22, max_grid = 65535, max_index = 1 << 30;
    // The stages' barriers.
    static constexpr int static_bytes = 128;
    static constexpr int shared_bytes = std::max({ S::shared_bytes, mma_shape<Others>::shared_bytes... });
    static constexpr int copies       = 1 + sizeof...(Others);

    static constexpr bool bfloat = !(std::is_same_v<typename U::pair, half2> && ... && std::is_same_v<typename Others::unpacker::pair, half2>);

    struct layout {
        int             units, splits, shared_slots;
        int64_t         slots, column_tiles, bytes;
        gathered_slots  gathered;
        float *         partial_sums;
        matrix_parts    matrices;

        converted_input<S::together> converted;

        layout(const tuner_call & call, void * workspace) {
            const tuner_problem & p = call.problem;
            matrices                = matrix_parts::of<C, Others...>(call);
            units                   = int(divide_up<int64_t>(p.k, unit_values));
            splits                  = divide_up(units, C::warps_k);
            shared_slots            = call.shared_output ? int(p.batch_max) : 0;
            slots                   = tuner_slots(&p) + shared_slots;
            // At worst, every expert that is used ends in a tile with one slot.
            const int64_t used = C::routed ? std::min<int64_t>(slots, p.experts + 1) : 1;
            column_tiles       = used + (slots - used) / C::tile_columns;

            const int64_t input_units = GGML_PAD(tuner_input_columns(&p), S::together) * units;
            carver        parts       = { static_cast<char *>(workspace) };
            converted.units           = units;
            converted.copy_units      = int(input_units);
            converted.halves          = parts.take<uint4>(copies * input_units * converted_unit_bytes / sizeof(uint4));
            converted.factors         = parts.take<float>(copies * input_units);
            gathered.tile_count       = parts.take<int>(C::routed);
            gathered.tiles            = parts.take<column_tile>(C::routed ? column_tiles : 0);
            gathered.slots            = parts.take<int>(C::routed ? column_tiles * C::tile_columns : 0);
            partial_sums              = parts.take<float>(splits > 1 ? splits * S::matrices * slots * matrices.rows() : 0);
            bytes                     = parts.used;
        }
    };

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p   = call->problem;
        const tuner_gpu &     gpu = call->gpu;
        if ((p.experts != 0) != C::routed || (call->gate != nullptr) != C::gated || glu_named(p.glu) == glu::unknown ||
            p.k % run_values || p.k > max_extent || p.rows > max_extent || p.experts > most_experts || gpu.warp_size != C::warp_size ||
            !has_matrix_instructions(gpu.compute_capability, bfloat) || (call->norm != nullptr) != C::normed ||
            size_t(shared_bytes + static_bytes) > gpu.shared_bytes || (C::bulk && !gpu.dependent_launch)) {
            return TUNER_DECLINE;
        }
        const layout  at(*call, nullptr);
        const int64_t results = std::max<int64_t>(at.splits * S::matrices * at.slots, p.experts) * at.matrices.rows();
        return at.matrices.count && at.column_tiles <= max_grid && std::max(results, at.slots * at.units * 32) <= max_index ? at.bytes : TUNER_DECLINE;
    }

    static int convert(const tuner_call & call, const layout & at) {
        const tuner_problem & p       = call.problem;
        const int             columns = int(tuner_input_columns(&p)), warps = C::normed ? 16 : C::routed && at.slots > 256 ? 32 : 8;
        const int             each    = C::normed ? GGML_PAD(at.units, warps) : at.units;
        const gather_args     gather  = { at.gathered, routing::of(call), p.experts, at.shared_slots, C::tile_columns };
        return tuner::launch(call.gpu, convert_columns<C::routed, C::normed, S::together, U, typename Others::unpacker...>,
                             dim3(divide_up(columns * each, warps) + C::routed, copies), 32 * warps, 0,
                             convert_args<S::together>{ call.input, at.converted, int(p.k), columns, each, gather, input_norm::of(call) });
    }

    static int join(const tuner_gpu & gpu, const mma_results & a, matrix_parts parts) {
        const auto aligned = [](const float * output) { return reinterpret_cast<uintptr_t>(output) % 16 == 0; };
        const auto whole   = [&](const matrix_part & part) { return part.rows % 4 == 0 && aligned(part.output); };
        const bool wide    = aligned(a.shared_output) && std::all_of(parts.each, parts.each + parts.count, whole);
        const int  blocks  = parts.cover([&](const matrix_part & part) { return divide_up(a.slots * part.rows, (wide ? 4 : 1) * join_parts_threads); });
        return tuner::launch(gpu, wide ? join_parts<C::gated, 4> : join_parts<C::gated, 1>, blocks, join_parts_threads, 0, a, parts);
    }

    // All of it is resident at once.
    static dim3 grid(const tuner_call & call, const layout & at, matrix_parts & parts) {
        const int64_t row_tiles = divide_up<int64_t>(call.problem.rows, S::output_rows), apart = C::routed ? 1 : at.column_tiles;
        const int64_t blocks    = C::blocks_per_cu * call.gpu.multiprocessors / (at.splits * apart);
        const int64_t across    = C::routed ? std::clamp<int64_t>(blocks, 1, row_tiles * at.column_tiles) : parts.share_out(int(blocks), S::output_rows);
        return dim3(unsigned(across), at.splits, unsigned(apart));
    }

    static int launch(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const layout          at(*call, call->workspace);
        mma_args<S::together> a = {
            { static_cast<const char *>(call->weights), static_cast<const char *>(call->gate) },
            { static_cast<const char *>(call->shared_weights), static_cast<const char *>(call->shared_gate) },
            at.converted,
            at.gathered,
            { call->output, call->shared_output, at.partial_sums, int(p.rows), int(at.slots), p.experts, at.splits,
              epilogue::of(*call), routing::of(*call) },
            int(p.k),
            int(call->row_bytes),
            call->gpu.constant_weights,
            look_ahead::of(call->gpu, int64_t(C::look_ahead) << 20),
        };
        matrix_parts parts  = at.matrices;
        const dim3   blocks = grid(*call, at, parts);
        int          error  = allow_shared_bytes(tuned_mul_mat_mma<decltype(a), C, Others...>, shared_bytes);
        if (!error) {
            error = convert(*call, at);
        }
        if (!error) {
            error = tuner::launch(call->gpu, tuned_mul_mat_mma<decltype(a), C, Others...>, blocks, S::threads, shared_bytes, a, parts);
        }
        return error || at.splits == 1 ? error : join(call->gpu, a.results, at.matrices);
    }
};

}  // namespace tuner
