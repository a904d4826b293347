// The host's side of the int8 family: which calls a config serves, the memory that it needs, and its launches.
#pragma once

#include "tuner-int8-kernel.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

template <typename C> struct int8 {
    using S = int8_shape<C>;

    static constexpr int max_grid = 65535, max_index = 1 << 30, static_bytes = 2 * S::tile_columns * sizeof(int);

    struct layout {
        int64_t        units, row_tiles, column_tiles, bytes;
        byte_unit *    input;
        gathered_slots gathered;

        layout(const tuner_call & call, void * workspace) {
            const tuner_problem & p = call.problem;
            // At worst, every expert that is used ends in a tile with one slot.
            const int64_t slots = tuner_slots(&p), used = C::routed ? std::min<int64_t>(slots, p.experts) : 1;
            units        = divide_up<int64_t>(p.k, unit_values);
            row_tiles    = divide_up<int64_t>(p.rows, S::tile_rows);
            column_tiles = used + (slots - used) / S::tile_columns;

            carver parts        = { static_cast<char *>(workspace) };
            input               = parts.take<byte_unit>(tuner_input_columns(&p) * units);
            gathered.tile_count = parts.take<int>(C::routed);
            gathered.tiles      = parts.take<column_tile>(C::routed ? column_tiles : 0);
            gathered.slots      = parts.take<int>(C::routed ? column_tiles * S::tile_columns : 0);
            bytes               = parts.used;
        }
    };

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        if ((p.experts != 0) != C::routed || (call->gate != nullptr) != C::gated || !can_run_unfused(p) || p.k % run_values ||
            p.experts > most_experts || !ampere_mma_available(call->gpu.compute_capability) ||
            size_t(S::shared_bytes + static_bytes) > call->gpu.shared_bytes) {
            return TUNER_DECLINE;
        }
        const layout  at(*call, nullptr);
        const int64_t largest = std::max<int64_t>(tuner_slots(&p), p.experts) * std::max(p.rows, p.k);
        return std::max(at.row_tiles, at.column_tiles) <= max_grid && largest <= max_index ? at.bytes : TUNER_DECLINE;
    }

    static int launch(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const layout          at(*call, call->workspace);
        const routing         route   = routing::of(*call);
        const int             columns = int(tuner_input_columns(&p)), units = int(at.units), warps = C::routed ? 32 : 8;
        const int8_args       a       = { { static_cast<const char *>(call->weights), static_cast<const char *>(call->gate) },
                                          at.input, at.gathered, call->output, epilogue::of(*call), route,
                                          int(p.rows), int(p.k), int(call->row_bytes), columns };
        const dim3 grid(unsigned(C::routed ? at.row_tiles : at.column_tiles), unsigned(C::routed ? at.column_tiles : at.row_tiles));

        int error = allow_shared_bytes(tuned_mul_mat_int8<C>, S::shared_bytes);
        if (!error) {
            error = tuner::launch(call->gpu, quantize_columns<C::routed>, divide_up(columns * units, warps) + C::routed, 32 * warps, 0,
                                  byte_columns_args{ call->input, at.input, a.k, units, columns, { at.gathered, route, p.experts, 0, S::tile_columns } });
        }
        return error ? error : tuner::launch(call->gpu, tuned_mul_mat_int8<C>, grid, S::threads, S::shared_bytes, a);
    }
};

}  // namespace tuner
