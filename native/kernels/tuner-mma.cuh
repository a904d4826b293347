// The host's side of the mma family: which calls a config serves, the memory that it needs, and its launches.
#pragma once

#include "tuner-mma-kernel.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

template <typename C> struct mma {
    using S = mma_shape<C>;
    using U = typename C::unpacker;

    static constexpr int max_extent = 1 << 22, max_grid = 65535, max_index = 1 << 30;
    // The stages' barriers.
    static constexpr int static_bytes = 128;

    struct layout {
        int             units, splits, shared_slots;
        int64_t         slots, column_tiles, bytes;
        gathered_slots  gathered;
        float *         partial_sums;

        typename S::input converted;

        layout(const tuner_call & call, void * workspace) {
            const tuner_problem & p = call.problem;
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
            converted.halves          = parts.take<uint4>(input_units * converted_unit_bytes / sizeof(uint4));
            converted.factors         = parts.take<float>(input_units);
            gathered.tile_count       = parts.take<int>(C::routed);
            gathered.tiles            = parts.take<column_tile>(C::routed ? column_tiles : 0);
            gathered.slots            = parts.take<int>(C::routed ? column_tiles * C::tile_columns : 0);
            partial_sums              = parts.take<float>(splits > 1 ? splits * S::matrices * slots * p.rows : 0);
            bytes                     = parts.used;
        }
    };

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p   = call->problem;
        const tuner_gpu &     gpu = call->gpu;
        if ((p.experts != 0) != C::routed || (call->gate != nullptr) != C::gated || glu_named(p.glu) == glu::unknown ||
            p.k % run_values || p.k > max_extent || p.rows > max_extent || p.experts > most_experts || gpu.warp_size != C::warp_size ||
            !has_matrix_instructions(gpu.compute_capability, !std::is_same_v<typename U::pair, half2>) ||
            size_t(S::shared_bytes + static_bytes) > gpu.shared_bytes || (C::bulk && !gpu.dependent_launch)) {
            return TUNER_DECLINE;
        }
        const layout  at(*call, nullptr);
        const int64_t results = std::max<int64_t>(at.splits * S::matrices * at.slots, p.experts) * p.rows;
        return at.column_tiles <= max_grid && std::max(results, at.slots * at.units * 32) <= max_index ? at.bytes : TUNER_DECLINE;
    }

    static int convert(const tuner_call & call, const layout & at) {
        const tuner_problem & p       = call.problem;
        const int             columns = int(tuner_input_columns(&p)), warps = C::routed && at.slots > 256 ? 32 : 8;
        const gather_args     gather  = { at.gathered, routing::of(call), p.experts, at.shared_slots, C::tile_columns };
        return tuner::launch(call.gpu, convert_columns<U, C::routed, S::together>, divide_up(columns * at.units, warps) + C::routed,
                             32 * warps, 0, convert_args<S::together>{ call.input, at.converted, int(p.k), columns, gather });
    }

    static int join(const tuner_gpu & gpu, const mma_results & a) {
        const auto aligned = [](const float * output) { return reinterpret_cast<uintptr_t>(output) % 16 == 0; };
        const bool wide    = a.rows % 4 == 0 && aligned(a.output) && aligned(a.shared_output);
        return tuner::launch(gpu, wide ? join_parts<C::gated, 4> : join_parts<C::gated, 1>,
                             divide_up(a.slots * a.rows, (wide ? 4 : 1) * join_parts_threads), join_parts_threads, 0, a);
    }

    // All of it is resident at once.
    static dim3 grid(const tuner_call & call, const layout & at) {
        const int64_t row_tiles = divide_up<int64_t>(call.problem.rows, S::output_rows), apart = C::routed ? 1 : at.column_tiles;
        const int64_t blocks    = C::blocks_per_cu * call.gpu.multiprocessors / (at.splits * apart);
        return dim3(unsigned(std::clamp<int64_t>(blocks, 1, row_tiles * at.column_tiles / apart)), at.splits, unsigned(apart));
    }

    static int launch(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const layout          at(*call, call->workspace);
        const mma_args<C>     a = {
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
        int error = allow_shared_bytes(tuned_mul_mat_mma<C>, S::shared_bytes);
        if (!error) {
            error = convert(*call, at);
        }
        if (!error) {
            error = tuner::launch(call->gpu, tuned_mul_mat_mma<C>, grid(*call, at), S::threads, S::shared_bytes, a);
        }
        return error || at.splits == 1 ? error : join(call->gpu, a.results);
    }
};

}  // namespace tuner
