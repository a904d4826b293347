// Upstream's matrix-vector shaders, for any number of columns, with workgroups of our own.
#pragma once

#include "tuner-pipeline.h"

namespace tuner {

template <typename Config> struct matvec : planned<matvec<Config>> {
    static pipeline_plan plan(const tuner_problem & p, const tuner_vulkan &) {
        // With experts, each token has its own dispatch.
        const uint32_t columns = p.experts ? 1 : uint32_t(p.batch_max);
        if (columns > 16 || p.batch_max > 32) {
            return {};
        }
        return pipeline_of(Config::integer ? TUNER_SHADER_INTEGER_VECTOR : TUNER_SHADER_VECTOR, Config::subgroup_size,
                           { Config::subgroups * Config::subgroup_size, Config::tile_rows, columns });
    }
};

}  // namespace tuner
