// A shader of our own where upstream's matrix-vector shader would run. Its constants are a workgroup's size, rows and columns.
#pragma once

#include "tuner-pipeline.h"

namespace tuner {

template <typename Config> struct own_shader : planned<own_shader<Config>> {
    static pipeline_plan plan(const tuner_problem & p, const tuner_vulkan &) {
        if (p.experts) {
            return {};
        }
        return with_shader<Config>(pipeline_of(TUNER_SHADER_VECTOR, 0, { Config::threads, Config::tile_rows, uint32_t(p.batch_max) }));
    }
};

}  // namespace tuner
