// A Vulkan device's name as a target, and its clock.
#pragma once

#include "tuner-table.h"

namespace tuner {

// Where upstream cannot tell an architecture, the PCI device id stands for it.
static std::string architecture_of(const vk_device & device) {
    switch (device->architecture) {
        case AMD_GCN:       return "amd_gcn";
        case AMD_RDNA1:     return "amd_rdna1";
        case AMD_RDNA2:     return "amd_rdna2";
        case AMD_RDNA3:     return "amd_rdna3";
        case AMD_RDNA4:     return "amd_rdna4";
        case NVIDIA_TURING: return "nvidia_turing";
        default:            break;
    }
    const uint32_t vendor = device->vendor_id;
    char           text[32];
    snprintf(text, sizeof(text), "%04x_%04x", vendor, device->properties.deviceID);
    const std::string ids = text, own = ids.substr(ids.find('_'));
    return device->properties.deviceType == vk::PhysicalDeviceType::eCpu ? "software" :
           vendor == VK_VENDOR_ID_AMD                                    ? "amd" + own :
           vendor == VK_VENDOR_ID_NVIDIA                                 ? "nvidia" + own :
           vendor == VK_VENDOR_ID_INTEL                                  ? "intel" + own :
                                                                           ids;
}

// By number, since older headers lack some of the names.
static std::string driver_of(const vk_device & device) {
    switch (const int id = int(device->driver_id)) {
        case 1:  return "amd";
        case 2:  return "amdvlk";
        case 3:  return "radv";
        case 4:  return "nvidia";
        case 5:  return "intel";
        case 6:  return "anv";
        case 13: return "lavapipe";
        case 24: return "nvk";
        default: return "d" + std::to_string(id);
    }
}

// Stock runs other shaders with each kind of matrix instruction, so that is a part of the target too.
static std::string target_of(const vk_device & device) {
    const char * matrices = device->coopmat2 ? "_cm2-" : device->coopmat_support ? "_cm1-" : "_cm0-";
    return "vulkan-" + architecture_of(device) + (device->uma ? "_uma_" : "_") + driver_of(device) + matrices +
           std::to_string(std::max(device->shader_core_count, 1u));
}

class timestamps {
public:
    static void start(void * backend_context) {
        auto *                  ctx = static_cast<ggml_backend_vk_context *>(backend_context);
        vk::QueryPoolCreateInfo two({}, vk::QueryType::eTimestamp, 2);
        pool = ctx->device->device.createQueryPool(two);
        ctx->device->device.resetQueryPool(pool, 0, 2);
        // A card runs small kernels faster than the host records them, and would wait for it between submissions.
        usual_nodes = ctx->device->max_nodes_per_submit;
        if (ctx->last_total_flops <= flops_at_once * std::max(ctx->device->shader_core_count, 1u)) {
            ctx->last_total_flops             = 0;
            ctx->device->max_nodes_per_submit = UINT32_MAX;
        }
        write(ctx, 0);
    }

    static double stop(void * backend_context) {
        auto * ctx = static_cast<ggml_backend_vk_context *>(backend_context);
        ctx->device->max_nodes_per_submit = usual_nodes;
        write(ctx, 1);
        ggml_vk_synchronize(ctx);
        ggml_vk_graph_cleanup(ctx);

        const vk_device & device   = ctx->device;
        uint64_t          ticks[2] = {};
        const vk::Result  result   = device->device.getQueryPoolResults(pool, 0, 2, sizeof(ticks), ticks, sizeof(uint64_t),
                                                                        vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait);
        device->device.destroyQueryPool(pool);
        if (result != vk::Result::eSuccess) {
            throw std::runtime_error("the timestamps cannot be read: " + vk::to_string(result));
        }
        const uint32_t bits = device->physical_device.getQueueFamilyProperties()[device->compute_queue->queue_family_index].timestampValidBits;
        const uint64_t mask = bits < 64 ? (uint64_t(1) << bits) - 1 : UINT64_MAX;
        return double((ticks[1] - ticks[0]) & mask) * device->properties.limits.timestampPeriod * 1e-9;
    }

private:
    // The barrier keeps later work from starting ahead of it.
    static void write(ggml_backend_vk_context * ctx, uint32_t query) {
        vk_context commands = ggml_vk_get_compute_ctx(ctx);
        commands->s->buffer->buf.writeTimestamp(vk::PipelineStageFlagBits::eAllCommands, pool, query);
        ggml_vk_sync_buffers(ctx, commands);
    }

    // For each compute unit: what upstream trusts the weakest cards with, within a driver's time-out. The pass ahead has counted them.
    static constexpr uint64_t flops_at_once = 500'000'000;

    static inline vk::QueryPool pool;
    static inline uint32_t      usual_nodes;
};

static const tuner_stopwatch stopwatch = { timestamps::start, timestamps::stop, 1 };

}  // namespace tuner
