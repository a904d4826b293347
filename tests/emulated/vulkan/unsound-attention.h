// Upstream's attention with tiles that our solvers would never give it.
#pragma once

#include "tuner-attention-tiles.h"

namespace tuner {

template <typename Config> struct unsound_attention : planned_attention<unsound_attention<Config>> {
    static constexpr int                  head_step = 1;
    static constexpr tuner_attention_plan plans[]   = {
        { TUNER_ATTENTION_SCALAR, 32, 8, 4, 32, 4, 4, 8, 0, 0, 0 },        // right
        { TUNER_ATTENTION_SCALAR, 32, 8, 4, 32, 4, 2, 8, 0, 0, 0 },        // a row's two subgroups are never added up
        { TUNER_ATTENTION_SCALAR, 24, 8, 4, 32, 4, 1, 8, 0, 0, 0 },        // the last cells of each tile are dropped
        { TUNER_ATTENTION_SCALAR, 32, 8, 4, 256, 4, 4, 8, 1, 0, 0 },       // too much shared memory
        { TUNER_ATTENTION_SCALAR, 32, 8, 4, 32, 4, 4, 8, 0, 0, 48 },       // the same, by its padding
        { TUNER_ATTENTION_SCALAR, 128, 32, 4, 32, 4, 4, 8, 0, 0, 0 },      // a subgroup size that the device lacks
        { TUNER_ATTENTION_COOPMAT, 32, 8, 16, 64, 4, 4, 4, 0, 0, 0 },      // its matrices have 8 rows
        { TUNER_ATTENTION_COOPMAT2, 128, 0, 32, 32, 4, 0, 0, 0, 0, 0 },    // and it has none of these
    };
    static constexpr tuner_attention_plan plan = plans[Config::plan];
};

}  // namespace tuner
