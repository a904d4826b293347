// Upstream's shaders with constants that our solvers would never give them.
#pragma once

#include "tuner-pipeline.h"

namespace tuner {

template <typename Config> struct unsound : planned<unsound<Config>> {
    static pipeline_plan plan(const tuner_problem &, const tuner_vulkan &) {
        const auto tiles = [](uint32_t lanes, uint32_t threads, uint32_t rows, uint32_t columns, uint32_t split_k = 1) {
            return pipeline_of(TUNER_SHADER_TILES, lanes, { threads, rows, columns, 32, 16, 16, 1, 2, 2, 1, lanes }, split_k);
        };
        const tuner_pipeline plans[] = {
            tiles(8, 32, 32, 32),      // right
            tiles(8, 16, 32, 32),      // half of the tile has no threads
            tiles(8, 256, 512, 512),   // too much shared memory
            tiles(8, 2048, 32, 32),    // too many threads
            tiles(8, 512, 128, 128),   // too many subgroups
            tiles(32, 128, 32, 32),    // a subgroup size that the device lacks
            tiles(8, 32, 32, 32, 16),  // more splits than k has room for
            pipeline_of(TUNER_SHADER_VECTOR, 8, { 8, 1, 16 }),  // too few threads for the type, so it would never end
        };
        return plans[Config::plan];
    }
};

}  // namespace tuner
