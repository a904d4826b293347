// Upstream's Vulkan shaders for attention, with tiles and a split of our own. Every size is a power of two.
#pragma once

#include "tuner-attention.h"
#include "tuner-vulkan.h"

namespace tuner {

template <typename Solver> struct planned_attention {
    static int64_t workspace_bytes(const tuner_attention_call * call) {
        const auto & device = *static_cast<const tuner_vulkan_attention *>(call->gpu.context);
        return call->head_size % Solver::head_step ? TUNER_DECLINE : device.prepare(device.context, &Solver::plan);
    }

    static int launch(const tuner_attention_call * call) {
        const auto & device = *static_cast<const tuner_vulkan_attention *>(call->gpu.context);
        device.run(device.context, &Solver::plan);
        return 0;
    }
};

template <typename Config> struct scalar_attention : planned_attention<scalar_attention<Config>> {
    static constexpr int threads = Config::subgroups * Config::subgroup_size, head_step = 4 * Config::head_lanes;
    // The shader adds up either one subgroup or the whole workgroup.
    static constexpr int row_groups = Config::split_rows ? Config::subgroups : 1;
    static_assert(Config::head_lanes <= Config::subgroup_size && row_groups <= Config::tile_rows);
    static_assert(threads <= Config::tile_cells * Config::head_lanes * row_groups);

    static constexpr tuner_attention_plan plan = {
        TUNER_ATTENTION_SCALAR, threads, Config::subgroup_size, Config::tile_rows, Config::tile_cells, Config::blocks_per_cu,
        row_groups, Config::head_lanes, Config::staging, 0, Config::padding_kb,
    };
};

// Only tiles that upstream itself gives some card: both shaders count on four subgroups, and on matrices of 16 rows.
template <typename Config> struct coopmat_attention : planned_attention<coopmat_attention<Config>> {
    static constexpr bool flipped   = Config::tile_rows == 64;
    static constexpr int  head_step = 16;
    static_assert(flipped == (Config::tile_cells < 64) && (!Config::hold_queries || Config::tile_rows == 16));

    static constexpr tuner_attention_plan plan = {
        flipped ? TUNER_ATTENTION_FLIPPED : TUNER_ATTENTION_COOPMAT, 4 * Config::subgroup_size, Config::subgroup_size, Config::tile_rows,
        Config::tile_cells, Config::blocks_per_cu, 4, 4, Config::staging, Config::hold_queries, 0,
    };
};

template <typename Config> struct coopmat2_attention : planned_attention<coopmat2_attention<Config>> {
    // The granularity that upstream requires of a device.
    static constexpr int head_step = Config::threads / 8;

    static constexpr tuner_attention_plan plan = {
        TUNER_ATTENTION_COOPMAT2, Config::threads, 0, Config::tile_rows, Config::tile_cells, Config::blocks_per_cu, 0, 0, 0, 0, 0,
    };
};

}  // namespace tuner
