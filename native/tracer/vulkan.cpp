// A Vulkan layer that puts a timestamp on either side of every dispatch.
// The names are those that the program gives its pipelines, which llama.cpp does under GGML_VK_DEBUG_MARKERS.
#include "spool.h"
#include "tuner-spirv.h"

#include <vulkan/vk_layer.h>

#include <cstring>
#include <deque>
#include <vector>

namespace {

using tracer::launch;

#define FOR_EACH_HOOKED(X) \
    X(DestroyDevice) X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(SetDebugUtilsObjectNameEXT) \
    X(BeginCommandBuffer) X(CmdBindPipeline) X(CmdDispatch) X(QueueSubmit)
#define FOR_EACH_CALLED(X) \
    X(GetDeviceProcAddr) X(CreateQueryPool) X(DestroyQueryPool) X(ResetQueryPool) X(GetQueryPoolResults) X(CmdWriteTimestamp) \
    X(GetPipelineExecutableStatisticsKHR)

constexpr uint32_t dispatches_per_pool = 256;
constexpr int64_t  publishing_ns       = 250'000'000;

// Dispatches of one command buffer, with two queries for each.
struct batch {
    VkQueryPool         pool;
    std::vector<launch> launches;
    int64_t             submitted_ns = 0;
};

struct recording {
    VkPipeline         bound = VK_NULL_HANDLE;
    std::vector<batch> batches;
};

struct device {
#define DECLARE(name) PFN_vk##name name;
    FOR_EACH_HOOKED(DECLARE) FOR_EACH_CALLED(DECLARE)
    VkDevice handle;
    int64_t  number;
    double   tick_ns;
    uint32_t tick_bits = 64;
    bool     traced    = false;
    // The last timestamp that was read, and its time on the host's clock.
    uint64_t last_tick = 0;
    double   last_ns   = 0;

    std::map<VkShaderModule, std::vector<uint32_t>> shaders;
    std::map<VkPipeline, launch>                    pipelines;
    std::map<VkCommandBuffer, recording>            recordings;
    std::deque<batch>                               submitted;
    std::vector<VkQueryPool>                        spare_pools;
};

struct instance {
    VkInstance                handle;
    PFN_vkGetInstanceProcAddr next;
};

// Never freed: a program may destroy its device after the exit handlers have run.
struct state {
    std::mutex                 mutex;
    tracer::spool              out;
    bool                       open = false, streaming = false;
    int64_t                    published_ns = 0;
    std::map<void *, instance> instances;
    std::map<void *, device>   devices;
    std::set<std::string>      names;
} & the = *new state;

using locked = std::lock_guard<std::mutex>;

// The objects of one instance or device begin with the same pointer.
void * owner(const void * object) {
    return *static_cast<void * const *>(object);
}

device & device_of(const void * object) {
    locked lock(the.mutex);
    return the.devices.at(owner(object));
}

template <typename Link> Link * link_in(const void * chain, VkStructureType type) {
    auto * link = static_cast<const Link *>(chain);
    while (link->sType != type || link->function != VK_LAYER_LINK_INFO) {
        link = static_cast<const Link *>(link->pNext);
    }
    return const_cast<Link *>(link);
}

void recycle(device & own, const batch & done) {
    own.ResetQueryPool(own.handle, done.pool, 0, 2 * dispatches_per_pool);
    own.spare_pools.push_back(done.pool);
}

// The device's clock is set by the first submission. It may have few bits, and wrap.
int64_t host_time(device & own, uint64_t tick, int64_t submitted_ns) {
    const int unused = 64 - own.tick_bits;
    own.last_ns      = own.last_ns ? own.last_ns + (int64_t((tick - own.last_tick) << unused) >> unused) * own.tick_ns : submitted_ns;
    own.last_tick    = tick;
    return int64_t(own.last_ns);
}

// Takes what has finished, and waits for nothing.
void collect(device & own) {
    for (; !own.submitted.empty(); own.submitted.pop_front()) {
        const batch &         oldest = own.submitted.front();
        std::vector<uint64_t> ticks(2 * oldest.launches.size());
        if (own.GetQueryPoolResults(own.handle, oldest.pool, 0, uint32_t(ticks.size()), ticks.size() * sizeof(uint64_t), ticks.data(),
                                    sizeof(uint64_t), VK_QUERY_RESULT_64_BIT) != VK_SUCCESS) {
            return;
        }
        for (size_t at = 0; at < oldest.launches.size(); ++at) {
            const int64_t start = host_time(own, ticks[2 * at], oldest.submitted_ns);
            the.out.add(oldest.launches[at], start, std::max(start, host_time(own, ticks[2 * at + 1], oldest.submitted_ns)));
        }
        recycle(own, oldest);
    }
}

void collect_the_rest(device & own) {
    collect(own);
    for (const batch & unfinished : own.submitted) {
        the.out.drop(unfinished.launches.size());
    }
    own.traced = false;
}

void finish() {
    locked lock(the.mutex);
    for (auto & [key, own] : the.devices) {
        collect_the_rest(own);
    }
    the.out.close();
    the.open = false;
}

// Each driver has its own names. Only AMD's cards tell of spills.
void add_statistics(device & own, VkPipeline pipeline, launch & into) {
    const VkPipelineExecutableInfoKHR which = { VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr, pipeline, 0 };
    uint32_t                          count = 0;
    own.GetPipelineExecutableStatisticsKHR(own.handle, &which, &count, nullptr);
    std::vector<VkPipelineExecutableStatisticKHR> all(count, { VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR });
    own.GetPipelineExecutableStatisticsKHR(own.handle, &which, &count, all.data());
    for (const auto & statistic : all) {
        const std::string name = statistic.name;
        if (name == "VGPRs" || name == "numUsedVgprs" || name == "Register Count") {
            into.shape[6] = statistic.value.u64;
        } else if (name == "Spilled VGPRs" || name == "scratchMemUsageInBytes") {
            into.shape[8] = statistic.value.u64 * (name == "Spilled VGPRs" ? sizeof(uint32_t) : 1);
        }
    }
}

launch described(const std::vector<uint32_t> & spirv, const VkSpecializationInfo * given) {
    std::map<uint32_t, uint32_t> constants;
    for (uint32_t at = 0; given && at < given->mapEntryCount; ++at) {
        const VkSpecializationMapEntry & entry = given->pMapEntries[at];
        memcpy(&constants[entry.constantID], static_cast<const char *>(given->pData) + entry.offset, std::min(entry.size, sizeof(uint32_t)));
    }
    const tuner::spirv_needs needs(spirv.data(), spirv.size(), constants);
    launch                   found{ "kernel", "unnamed" };
    if (needs.workgroup[0]) {
        std::copy(needs.workgroup.begin(), needs.workgroup.end(), found.shape.begin() + 3);
        found.shape[7] = needs.shared_bytes ? int64_t(*needs.shared_bytes) : tracer::unknown;
    }
    return found;
}

VkResult VKAPI_CALL CreateShaderModule(VkDevice handle, const VkShaderModuleCreateInfo * info, const VkAllocationCallbacks * memory, VkShaderModule * made) {
    device &       own    = device_of(handle);
    const VkResult result = own.CreateShaderModule(handle, info, memory, made);
    locked         lock(the.mutex);
    if (result == VK_SUCCESS) {
        own.shaders[*made].assign(info->pCode, info->pCode + info->codeSize / sizeof(uint32_t));
    }
    return result;
}

void VKAPI_CALL DestroyShaderModule(VkDevice handle, VkShaderModule shader, const VkAllocationCallbacks * memory) {
    device & own = device_of(handle);
    locked   lock(the.mutex);
    own.shaders.erase(shader);
    own.DestroyShaderModule(handle, shader, memory);
}

VkResult VKAPI_CALL CreateComputePipelines(VkDevice handle, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo * infos,
                                           const VkAllocationCallbacks * memory, VkPipeline * made) {
    device &       own    = device_of(handle);
    const VkResult result = own.CreateComputePipelines(handle, cache, count, infos, memory, made);
    locked         lock(the.mutex);
    for (uint32_t at = 0; result == VK_SUCCESS && at < count; ++at) {
        launch & found = own.pipelines[made[at]] = described(own.shaders[infos[at].stage.module], infos[at].stage.pSpecializationInfo);
        found.device                             = own.number;
        if (infos[at].flags & VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR && own.GetPipelineExecutableStatisticsKHR) {
            add_statistics(own, made[at], found);
        }
    }
    return result;
}

VkResult VKAPI_CALL SetDebugUtilsObjectNameEXT(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT * info) {
    device & own = device_of(handle);
    if (info->objectType == VK_OBJECT_TYPE_PIPELINE && info->pObjectName) {
        locked lock(the.mutex);
        if (const auto found = own.pipelines.find(VkPipeline(info->objectHandle)); found != own.pipelines.end()) {
            found->second.name = the.names.insert(info->pObjectName).first->c_str();
        }
    }
    return own.SetDebugUtilsObjectNameEXT(handle, info);
}

VkResult VKAPI_CALL BeginCommandBuffer(VkCommandBuffer commands, const VkCommandBufferBeginInfo * info) {
    device & own = device_of(commands);
    {
        locked lock(the.mutex);
        for (const batch & never_submitted : own.recordings[commands].batches) {
            recycle(own, never_submitted);
        }
        own.recordings.erase(commands);
    }
    return own.BeginCommandBuffer(commands, info);
}

void VKAPI_CALL CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
    device & own = device_of(commands);
    own.CmdBindPipeline(commands, point, pipeline);
    locked lock(the.mutex);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) {
        own.recordings[commands].bound = pipeline;
    }
}

// Null if there is no memory for queries.
batch * with_room(device & own, recording & now) {
    if (now.batches.empty() || now.batches.back().launches.size() == dispatches_per_pool) {
        if (own.spare_pools.empty()) {
            const VkQueryPoolCreateInfo info = { VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0, VK_QUERY_TYPE_TIMESTAMP, 2 * dispatches_per_pool };
            batch                       fresh;
            if (own.CreateQueryPool(own.handle, &info, nullptr, &fresh.pool) != VK_SUCCESS) {
                the.out.drop(1);
                return nullptr;
            }
            recycle(own, fresh);
        }
        now.batches.push_back({ own.spare_pools.back() });
        own.spare_pools.pop_back();
    }
    return &now.batches.back();
}

void VKAPI_CALL CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    device &    own = device_of(commands);
    locked      lock(the.mutex);
    recording & now  = own.recordings[commands];
    batch *     into = own.traced && own.pipelines.count(now.bound) ? with_room(own, now) : nullptr;
    if (!into) {
        return own.CmdDispatch(commands, x, y, z);
    }
    const uint32_t query = uint32_t(2 * into->launches.size());
    auto &         shape = into->launches.emplace_back(own.pipelines[now.bound]).shape;
    shape[0] = x, shape[1] = y, shape[2] = z;
    own.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, into->pool, query);
    own.CmdDispatch(commands, x, y, z);
    own.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, into->pool, query + 1);
}

// llama.cpp submits a command buffer once. A second submission would not be timed.
VkResult VKAPI_CALL QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo * infos, VkFence fence) {
    device &       own    = device_of(queue);
    const int64_t  now    = tracer::now_ns();
    const VkResult result = own.QueueSubmit(queue, count, infos, fence);
    locked         lock(the.mutex);
    for (const VkSubmitInfo * info = infos; result == VK_SUCCESS && info != infos + count; ++info) {
        for (uint32_t at = 0; at < info->commandBufferCount; ++at) {
            for (batch & one : own.recordings[info->pCommandBuffers[at]].batches) {
                one.submitted_ns = now;
                own.submitted.push_back(std::move(one));
            }
            own.recordings.erase(info->pCommandBuffers[at]);
        }
    }
    if (own.traced) {
        collect(own);
    }
    if (the.open && the.streaming && now - the.published_ns > publishing_ns) {
        the.out.publish();
        the.published_ns = now;
    }
    return result;
}

void VKAPI_CALL DestroyDevice(VkDevice handle, const VkAllocationCallbacks * memory) {
    device & own = device_of(handle);
    locked   lock(the.mutex);
    if (own.traced) {
        collect_the_rest(own);
    }
    for (const auto & [commands, unsent] : own.recordings) {
        own.submitted.insert(own.submitted.end(), unsent.batches.begin(), unsent.batches.end());
    }
    for (const batch & unread : own.submitted) {
        own.spare_pools.push_back(unread.pool);
    }
    for (const VkQueryPool pool : own.spare_pools) {
        own.DestroyQueryPool(handle, pool, nullptr);
    }
    const auto destroy = own.DestroyDevice;
    the.devices.erase(owner(handle));
    destroy(handle, memory);
}

bool resets_queries_on_the_host(const VkDeviceCreateInfo * info) {
    for (auto * part = static_cast<const VkBaseInStructure *>(info->pNext); part; part = part->pNext) {
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES) {
            return reinterpret_cast<const VkPhysicalDeviceVulkan12Features *>(part)->hostQueryReset;
        }
    }
    return false;
}

VkResult VKAPI_CALL CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo * info, const VkAllocationCallbacks * memory, VkDevice * made) {
    auto *     link = link_in<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    const auto next = *link->u.pLayerInfo;
    link->u.pLayerInfo = next.pNext;
    locked           lock(the.mutex);
    const VkInstance parent = the.instances.at(owner(physical)).handle;
#define OF_INSTANCE(name) reinterpret_cast<PFN_vk##name>(next.pfnNextGetInstanceProcAddr(parent, "vk" #name))
    if (const VkResult result = OF_INSTANCE(CreateDevice)(physical, info, memory, made); result != VK_SUCCESS) {
        return result;
    }

    device & own = the.devices[owner(*made)];
#define LOOK_UP(name) own.name = reinterpret_cast<PFN_vk##name>(next.pfnNextGetDeviceProcAddr(*made, "vk" #name));
    FOR_EACH_HOOKED(LOOK_UP) FOR_EACH_CALLED(LOOK_UP)
    VkPhysicalDeviceProperties properties;
    OF_INSTANCE(GetPhysicalDeviceProperties)(physical, &properties);
    VkQueueFamilyProperties families[32];
    uint32_t                count = 32;
    OF_INSTANCE(GetPhysicalDeviceQueueFamilyProperties)(physical, &count, families);
    for (uint32_t at = 0; at < count; ++at) {
        own.tick_bits = families[at].queueFlags & VK_QUEUE_COMPUTE_BIT ? std::min(own.tick_bits, families[at].timestampValidBits) : own.tick_bits;
    }
    own.handle  = *made;
    own.number  = the.devices.size() - 1;
    own.tick_ns = properties.limits.timestampPeriod;
    own.traced  = the.open && own.tick_bits > 0 && own.ResetQueryPool && resets_queries_on_the_host(info);
    if (the.open && !own.traced) {
        the.out.warn("A Vulkan device has no timestamps, or was opened without hostQueryReset, so it was not traced.");
    }
    return VK_SUCCESS;
}

VkResult VKAPI_CALL CreateInstance(const VkInstanceCreateInfo * info, const VkAllocationCallbacks * memory, VkInstance * made) {
    auto *     link = link_in<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    const auto next = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    if (const VkResult result = reinterpret_cast<PFN_vkCreateInstance>(next(nullptr, "vkCreateInstance"))(info, memory, made); result != VK_SUCCESS) {
        return result;
    }
    locked lock(the.mutex);
    the.instances[owner(*made)] = { *made, next };
    if (const auto folder = tracer::folder_from_environment(); !the.open && !folder.empty()) {
        the.out.open(folder);
        the.open = the.streaming = true;
        atexit(finish);
    }
    return VK_SUCCESS;
}

PFN_vkVoidFunction hook_for(const char * name) {
#define OFFER(function) if (strcmp(name, "vk" #function) == 0) return reinterpret_cast<PFN_vkVoidFunction>(function);
    FOR_EACH_HOOKED(OFFER)
    return nullptr;
}

PFN_vkVoidFunction VKAPI_CALL GetDeviceProcAddr(VkDevice handle, const char * name) {
    OFFER(GetDeviceProcAddr)
    const PFN_vkVoidFunction next = device_of(handle).GetDeviceProcAddr(handle, name);
    return next && hook_for(name) ? hook_for(name) : next;
}

PFN_vkVoidFunction VKAPI_CALL GetInstanceProcAddr(VkInstance handle, const char * name) {
    OFFER(GetInstanceProcAddr) OFFER(GetDeviceProcAddr) OFFER(CreateInstance) OFFER(CreateDevice)
    if (!handle) {
        return nullptr;
    }
    std::unique_lock<std::mutex> lock(the.mutex);
    const auto                   look_up = the.instances.at(owner(handle)).next;
    lock.unlock();
    const PFN_vkVoidFunction next = look_up(handle, name);
    return next && hook_for(name) ? hook_for(name) : next;
}

}  // namespace

// The layer's manifest names this function.
TRACER_EXPORT VkResult VKAPI_CALL tuner_trace_negotiate(VkNegotiateLayerInterface * interface_of) {
    interface_of->loaderLayerInterfaceVersion  = 2;
    interface_of->pfnGetInstanceProcAddr       = GetInstanceProcAddr;
    interface_of->pfnGetDeviceProcAddr         = GetDeviceProcAddr;
    interface_of->pfnGetPhysicalDeviceProcAddr = nullptr;
    return VK_SUCCESS;
}

TRACER_EXPORT void tuner_trace_start(const char * folder) {
    the.out.open(std::filesystem::u8path(folder));
    the.open = true;
}

TRACER_EXPORT void tuner_trace_flush() {
    locked lock(the.mutex);
    for (auto & [key, own] : the.devices) {
        collect(own);
    }
    the.out.publish();
}
