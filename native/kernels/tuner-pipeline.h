// A Vulkan kernel is a plan for a pipeline. The hook holds it against the device's limits, creates it and runs it.
#pragma once

#include "tuner-vulkan.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

namespace tuner {

using pipeline_plan = std::optional<tuner_pipeline>;

inline tuner_pipeline pipeline_of(tuner_shader shader, uint32_t subgroup_size, std::initializer_list<uint32_t> constants,
                                  uint32_t split_k = 1, bool narrow_input = false) {
    tuner_pipeline plan = { uint32_t(shader), subgroup_size, split_k, narrow_input, {}, 0, nullptr };
    std::fill(std::copy(constants.begin(), constants.end(), plan.constants), plan.constants + TUNER_CONSTANTS, TUNER_AS_STOCK);
    return plan;
}

template <typename Config> tuner_pipeline with_shader(tuner_pipeline plan) {
    plan.own       = Config::spirv;
    plan.own_words = Config::words;
    return plan;
}

// `Solver::plan` gives nothing for a problem that its shader would get wrong.
template <typename Solver> struct planned {
    static int64_t workspace_bytes(const tuner_call * call) {
        const auto &        device = *static_cast<const tuner_vulkan *>(call->gpu.context);
        const pipeline_plan plan   = Solver::plan(call->problem, device);
        return plan ? device.prepare(device.context, &*plan) : TUNER_DECLINE;
    }

    static int launch(const tuner_call * call) {
        const auto &        device = *static_cast<const tuner_vulkan *>(call->gpu.context);
        const pipeline_plan plan   = Solver::plan(call->problem, device);
        device.run(device.context, &*plan);
        return 0;
    }
};

}  // namespace tuner
