// The host's side of the mma family: which calls a config serves, the memory that it needs, and its launches.
#pragma once

#include "tuner-mma-kernel.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

template <typename C> struct mma {
    using S = mma_shape<C>;
    using U = typename C::unpacker;

    static constexpr int max_extent = 1 << 22, max_grid = 65535;
    // The kernel's list of columns.
    static constexpr int static_bytes = 2048;

    struct layout {
        int            units, shared_slots, row_tiles, column_tiles, counters;
        int64_t        bytes;
        prepared_input input;
        float4 *       partial_sums;

        layout(const tuner_call & call, void * workspace) {
            const tuner_problem & p     = call.problem;
            const int64_t         slots = tuner_slots(&p), columns = tuner_input_columns(&p);
            units                       = int(divide_up<int64_t>(p.k, unit_values));
            shared_slots                = call.shared_output ? int(p.batch_max) : 0;
            row_tiles                   = int(divide_up<int64_t>(p.rows, S::output_rows));
            column_tiles                = int(divide_up<int64_t>(slots, C::tile_columns));
            if constexpr (C::routed) {
                // At worst, every expert that is used ends in a tile with one slot.
                const int64_t used = std::min<int64_t>(slots, p.experts);
                column_tiles       = int(used + (slots - used) / C::tile_columns + divide_up(shared_slots, C::tile_columns));
            }
            counters = C::split_k > 1 ? row_tiles * column_tiles : 0;

            carver parts   = { static_cast<char *>(workspace) };
            input.columns  = parts.take<uint4>(columns * units * S::column_unit_bytes / sizeof(uint4));
            input.factors  = parts.take<float>(columns);
            input.arrivals = parts.take<int>(counters);
            input.tiles    = parts.take<column_tile>(C::routed ? column_tiles : 0);
            input.slots    = parts.take<int>(C::routed ? int64_t(column_tiles) * C::tile_columns : 0);
            partial_sums   = parts.take<float4>(int64_t(counters) * C::split_k * C::tile_columns * S::tile_rows / 4);
            bytes          = parts.used;
        }

        // A short row needs fewer stages.
        int dynamic_bytes() const {
            const int steps = divide_up(divide_up(units, C::split_k), S::step_units);
            return std::max(std::min(steps, C::stages) * S::stage_bytes, S::sum_bytes);
        }
    };

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p   = call->problem;
        const tuner_gpu &     gpu = call->gpu;
        if ((p.experts != 0) != C::routed || (call->gate != nullptr) != C::gated || glu_named(p.glu) == glu::unknown ||
            p.k % run_values || p.k > max_extent || p.rows > max_extent || p.experts > most_experts || gpu.warp_size != C::warp_size ||
            !has_matrix_instructions(gpu.compute_capability, !std::is_same_v<typename U::pair, half2>)) {
            return TUNER_DECLINE;
        }
        const layout at(*call, nullptr);
        return at.column_tiles <= max_grid && size_t(at.dynamic_bytes() + static_bytes) <= gpu.shared_bytes ? at.bytes : TUNER_DECLINE;
    }

    static int prepare(const tuner_call & call, const layout & at) {
        const tuner_problem & p       = call.problem;
        const int             columns = int(tuner_input_columns(&p));
        const prepare_args    a       = { call.input,        at.input,  int(p.k),        columns,         at.counters,
                                          routing::of(call), p.experts, at.shared_slots, at.column_tiles, C::tile_columns };
        const int threads = std::clamp(GGML_PAD(at.units * unit_values / 16, 64), C::routed ? 256 : 64, most_prepare_threads);
        return tuner::launch(call.gpu, prepare_columns<U>, columns + C::routed, threads, 0, a);
    }

    static int launch(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const layout          at(*call, call->workspace);
        const auto            aligned = [](const float * output) { return reinterpret_cast<uintptr_t>(output) % 16 == 0; };
        const mma_args        a       = {
            { static_cast<const char *>(call->weights), static_cast<const char *>(call->gate) },
            { static_cast<const char *>(call->shared_weights), static_cast<const char *>(call->shared_gate) },
            at.input,
            call->output,
            call->shared_output,
            at.partial_sums,
            int(p.rows),
            int(p.k),
            int(call->row_bytes),
            int(p.batch_max),
            p.experts,
            at.column_tiles,
            call->gpu.constant_weights,
            p.rows % 4 == 0 && aligned(call->output) && aligned(call->shared_output),
            epilogue::of(*call),
            routing::of(*call),
            look_ahead::of(call->gpu, int64_t(C::look_ahead) << 20),
        };
        const dim3 grid = C::routed ? dim3(at.row_tiles, 1, at.column_tiles) : dim3(at.row_tiles * at.column_tiles, C::split_k);

        int error = allow_shared_bytes(tuned_mul_mat_mma<C>, call->gpu.shared_bytes - static_bytes);
        if (!error) {
            error = prepare(*call, at);
        }
        return error ? error : tuner::launch(call->gpu, tuned_mul_mat_mma<C>, grid, S::threads, at.dynamic_bytes(), a);
    }
};

}  // namespace tuner
