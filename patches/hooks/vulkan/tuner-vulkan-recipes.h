// How upstream makes its pipelines, and whether a device can run one. What passes a limit never reaches the driver.
#pragma once

#include "tuner-spirv.h"
#include "tuner-table.h"

namespace tuner {

// Upstream goes through all its recipes whenever it needs one. It has no SPIR-V if the device lacks the shader.
static recipe recipe_of(vk_device & device, const vk_pipeline & stock) {
    recipe found;
    found.of      = stock.get();
    wanted_recipe = &found;
    ggml_vk_load_shaders(device);
    wanted_recipe = nullptr;
    return found;
}

// In a rehearsal it is put off, and then runs beside others.
template <typename Work> static void compile(Work work) {
    if (const tuner_defer_fn defer = ggml_tuner_rehearsal()) {
        defer([](void * own) { (*std::unique_ptr<Work>(static_cast<Work *>(own)))(); }, new Work(std::move(work)));
    } else {
        work();
    }
}

static spirv_needs needs_of(const recipe & made_as) {
    std::map<uint32_t, uint32_t> by_id;
    for (const uint32_t constant : made_as.constants) {
        by_id.emplace(uint32_t(by_id.size()), constant);
    }
    return { static_cast<const uint32_t *>(made_as.spirv), made_as.bytes / sizeof(uint32_t), by_id };
}

template <typename Properties> static Properties property(const vk_device & device) {
    return device->physical_device.getProperties2<vk::PhysicalDeviceProperties2, Properties>().template get<Properties>();
}

// `lanes` is the subgroup size that it requires, or 0.
static bool within_limits(const vk_device & device, const recipe & made_as, uint32_t lanes, [[maybe_unused]] bool coopmat2) {
    const auto &      limits  = device->properties.limits;
    const spirv_needs own     = needs_of(made_as);
    const uint64_t    threads = uint64_t(own.workgroup[0]) * own.workgroup[1] * own.workgroup[2];
    uint64_t          shared  = limits.maxComputeSharedMemorySize;
#ifdef VK_NV_cooperative_matrix2
    if (coopmat2) {
        shared -= property<vk::PhysicalDeviceCooperativeMatrix2PropertiesNV>(device).cooperativeMatrixWorkgroupScopeReservedSharedMemory;
    }
#endif
    if (!own.shared_bytes || *own.shared_bytes > shared || threads == 0 || threads > limits.maxComputeWorkGroupInvocations ||
        own.workgroup[0] > limits.maxComputeWorkGroupSize[0]) {
        return false;
    }
    if (!lanes || !device->subgroup_size_control) {
        return !lanes || lanes == device->subgroup_size;
    }
    return device->subgroup_min_size <= lanes && lanes <= device->subgroup_max_size &&
           threads / lanes <= property<vk::PhysicalDeviceSubgroupSizeControlPropertiesEXT>(device).maxComputeWorkgroupSubgroups;
}

}  // namespace tuner
