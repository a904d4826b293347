// The plans for tuner-own-matvec.comp and tuner-own-coopmat.comp.
#pragma once

#include "tuner-pipeline.h"

namespace tuner {

// The weights are read in whole words, and the last must not reach past their buffer.
template <typename Config> bool ends_on_a_word(const tuner_problem & p) {
    return p.rows * std::max(p.experts, 1) * (p.k / Config::block_size) * Config::block_bytes % 4 == 0;
}

template <typename Config> struct own_matvec : planned<own_matvec<Config>> {
    static_assert(Config::threads % Config::lanes == 0 && Config::threads % Config::subgroup_size == 0);

    static pipeline_plan plan(const tuner_problem & p, const tuner_vulkan & device) {
        // With experts, each token has its own dispatch.
        const uint32_t columns = p.experts ? 1 : uint32_t(p.batch_max);
        if (!device.integer_dot || columns > 16 || p.batch_max > 32 || !ends_on_a_word<Config>(p)) {
            return {};
        }
        const uint32_t rows = Config::threads / Config::lanes * Config::thread_rows;
        return with_shader<Config>(pipeline_of(Config::quantizes ? TUNER_SHADER_VECTOR : TUNER_SHADER_INTEGER_VECTOR, Config::subgroup_size,
                                               { Config::threads, rows, columns, Config::lanes, uint32_t(p.k) }));
    }
};

template <typename Config> struct own_coopmat : planned<own_coopmat<Config>> {
    static_assert(Config::warp_rows <= Config::tile_rows && Config::warp_columns <= Config::tile_columns);

    static constexpr uint32_t threads =
        Config::subgroup_size * (Config::tile_rows / Config::warp_rows) * (Config::tile_columns / Config::warp_columns) * Config::k_groups;
    // A thread keeps its place along k from one load to the next.
    static_assert(8 * threads >= Config::tile_k);

    static pipeline_plan plan(const tuner_problem & p, const tuner_vulkan & device) {
        const uint32_t rows = device.matrix_rows, columns = device.matrix_columns, depth = device.matrix_depth;
        if (!rows || rows % 4 || depth % 8 || Config::warp_rows % rows || Config::warp_columns % columns ||
            Config::tile_k % (Config::k_groups * depth) || p.k % Config::tile_k || !ends_on_a_word<Config>(p)) {
            return {};
        }
        return with_shader<Config>(pipeline_of(TUNER_SHADER_COOPMAT, Config::subgroup_size,
                                               { threads, Config::tile_rows, Config::tile_columns, Config::tile_k, Config::warp_rows,
                                                 Config::warp_columns, Config::k_groups, rows, columns, depth, Config::look_ahead, Config::buffers,
                                                 Config::unpack_ahead | Config::direct_store << 1 },
                                               Config::split_k, true));
    }
};

}  // namespace tuner
