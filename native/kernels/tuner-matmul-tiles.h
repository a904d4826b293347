// Upstream's tiled shaders, with tiles of our own. Every size is a power of two.
#pragma once

#include "tuner-pipeline.h"

namespace tuner {

template <typename Config> struct warp_tiles {
    static_assert(Config::warp_rows <= Config::tile_rows && Config::warp_columns <= Config::tile_columns);

    static constexpr uint32_t k       = 32;
    static constexpr uint32_t threads = Config::subgroup_size * (Config::tile_rows / Config::warp_rows) *
                                        (Config::tile_columns / Config::warp_columns);
    // The float shader's threads load from 2 to 8 values each, in whole rounds and without a bound.
    static constexpr bool loads_fit = threads >= k / 2 && threads * 8 <= k * std::min(Config::tile_rows, Config::tile_columns);
};

template <typename Config> struct tiles : planned<tiles<Config>> {
    using tile = warp_tiles<Config>;

    static constexpr int lanes_down = Config::warp_rows / (Config::row_steps * Config::thread_rows);
    static_assert(lanes_down >= 1 && lanes_down <= Config::subgroup_size);
    static_assert(Config::subgroup_size * Config::thread_columns <= lanes_down * Config::warp_columns);
    // The float shader sums two rows at once.
    static_assert(Config::integer || (tile::loads_fit && Config::thread_rows >= 2));

    static pipeline_plan plan(const tuner_problem &, const tuner_vulkan &) {
        return pipeline_of(Config::integer ? TUNER_SHADER_INTEGER_TILES : TUNER_SHADER_TILES, Config::subgroup_size,
                           { tile::threads, Config::tile_rows, Config::tile_columns, tile::k, Config::warp_rows, Config::warp_columns,
                             Config::row_steps, Config::thread_rows, Config::thread_columns, 1, Config::subgroup_size },
                           Config::split_k);
    }
};

template <typename Config> struct coopmat : planned<coopmat<Config>> {
    using tile = warp_tiles<Config>;
    static_assert(tile::loads_fit);

    static pipeline_plan plan(const tuner_problem &, const tuner_vulkan & device) {
        const uint32_t rows = device.matrix_rows, columns = device.matrix_columns;
        // At a ragged edge, a subgroup stores whole columns of one matrix.
        if (!rows || Config::warp_rows % rows || Config::warp_columns % columns || Config::subgroup_size % rows ||
            Config::subgroup_size > rows * columns) {
            return {};
        }
        return pipeline_of(TUNER_SHADER_COOPMAT, Config::subgroup_size,
                           { tile::threads, Config::tile_rows, Config::tile_columns, tile::k, Config::warp_rows, Config::warp_columns,
                             TUNER_AS_STOCK, TUNER_AS_STOCK, TUNER_AS_STOCK, TUNER_AS_STOCK, Config::subgroup_size },
                           Config::split_k, Config::narrow_input);
    }
};

template <typename Config> struct coopmat2 : planned<coopmat2<Config>> {
    // These are the granularities that upstream requires of a device.
    static_assert(Config::threads == 128 || Config::tile_columns >= 32);
    // From one to eight threads fetch a row's scales.
    static_assert(Config::tile_rows <= Config::threads && Config::threads <= 8 * Config::tile_rows);

    static pipeline_plan plan(const tuner_problem & p, const tuner_vulkan &) {
        // The experts' inputs are padded to a multiple of 64.
        if (p.experts && Config::tile_k > 64) {
            return {};
        }
        return pipeline_of(TUNER_SHADER_COOPMAT2, 0,
                           { Config::threads, Config::tile_rows, Config::tile_columns, Config::tile_k, Config::narrow_tails },
                           Config::split_k, true);
    }
};

}  // namespace tuner
