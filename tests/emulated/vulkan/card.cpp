// A driver over lavapipe that has what only real cards have. All work is lavapipe's, and so are the times.
//   CARD_INTEGER_DOT   it calls its integer dot products accelerated, without which llama.cpp does not use them
//   CARD_STATISTICS    it gives the pipelines' statistics, under RADV's names
//   CARD_LOSS=FILE     the next submission after FILE is made loses the device
//   CARD_LOG=FILE      each submission adds an S to FILE, and each timestamp that is recorded a T
// Built with SECOND, it passes for another driver, which makes its device another target.
#include <dlfcn.h>
#include <unistd.h>
#include <vulkan/vk_icd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

namespace {

const char * const statistics = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;

template <typename Function> Function lavapipe(const char * name) {
    static void * library = dlopen(LAVAPIPE, RTLD_NOW);
    return reinterpret_cast<Function>(dlsym(library, name));
}

PFN_vkGetPhysicalDeviceProperties2       real_GetPhysicalDeviceProperties2;
PFN_vkEnumerateDeviceExtensionProperties real_EnumerateDeviceExtensionProperties;
PFN_vkCreateDevice                       real_CreateDevice;
PFN_vkGetDeviceProcAddr                  real_GetDeviceProcAddr;
PFN_vkQueueSubmit                        real_QueueSubmit;
PFN_vkCmdWriteTimestamp                  real_CmdWriteTimestamp;

void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 * properties) {
    real_GetPhysicalDeviceProperties2(device, properties);
    for (auto * part = static_cast<VkBaseOutStructure *>(properties->pNext); part; part = part->pNext) {
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES && getenv("CARD_INTEGER_DOT")) {
            reinterpret_cast<VkPhysicalDeviceShaderIntegerDotProductProperties *>(part)->integerDotProduct4x8BitPackedSignedAccelerated = true;
        }
#ifdef SECOND
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES) {
            reinterpret_cast<VkPhysicalDeviceDriverProperties *>(part)->driverID = VK_DRIVER_ID_GOOGLE_SWIFTSHADER;
            strcpy(reinterpret_cast<VkPhysicalDeviceDriverProperties *>(part)->driverName, "second");
        }
#endif
    }
}

VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char * layer, uint32_t * count, VkExtensionProperties * all) {
    const uint32_t room   = *count;
    const VkResult result = real_EnumerateDeviceExtensionProperties(device, layer, count, all);
    if (getenv("CARD_STATISTICS") && (!all || *count < room)) {
        if (all) {
            all[*count] = { "", 1 };
            strcpy(all[*count].extensionName, statistics);
        }
        ++*count;
    }
    return result;
}

VkResult CreateDevice(VkPhysicalDevice device, const VkDeviceCreateInfo * info, const VkAllocationCallbacks * memory, VkDevice * made) {
    std::vector<const char *> known(info->ppEnabledExtensionNames, info->ppEnabledExtensionNames + info->enabledExtensionCount);
    std::erase_if(known, [](const char * name) { return strcmp(name, statistics) == 0; });
    VkDeviceCreateInfo own      = *info;
    own.ppEnabledExtensionNames = known.data();
    own.enabledExtensionCount   = known.size();
    return real_CreateDevice(device, &own, memory, made);
}

VkResult Statistics(VkDevice, const VkPipelineExecutableInfoKHR *, uint32_t * count, VkPipelineExecutableStatisticKHR * all) {
    const std::pair<const char *, uint64_t> given[] = { { "SGPRs", 108 }, { "VGPRs", 96 }, { "Spilled VGPRs", 3 } };
    for (*count = 0; *count < std::size(given); ++*count) {
        if (all) {
            strcpy(all[*count].name, given[*count].first);
            all[*count].format    = VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR;
            all[*count].value.u64 = given[*count].second;
        }
    }
    return VK_SUCCESS;
}

void note(char event) {
    if (const char * file = getenv("CARD_LOG")) {
        std::ofstream(file, std::ios::app) << event;
    }
}

void CmdWriteTimestamp(VkCommandBuffer commands, VkPipelineStageFlagBits stage, VkQueryPool pool, uint32_t query) {
    note('T');
    real_CmdWriteTimestamp(commands, stage, pool, query);
}

VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo * infos, VkFence fence) {
    note('S');
    static bool lost = false;
    lost |= getenv("CARD_LOSS") && unlink(getenv("CARD_LOSS")) == 0;
    return lost ? VK_ERROR_DEVICE_LOST : real_QueueSubmit(queue, count, infos, fence);
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char * name);

PFN_vkVoidFunction replaced(const std::string & name, PFN_vkVoidFunction real) {
#define REPLACE(function)                                              \
    if (real && name == "vk" #function) {                              \
        real_##function = reinterpret_cast<PFN_vk##function>(real);    \
        return reinterpret_cast<PFN_vkVoidFunction>(function);         \
    }
    REPLACE(GetPhysicalDeviceProperties2) REPLACE(EnumerateDeviceExtensionProperties) REPLACE(CreateDevice)
    REPLACE(GetDeviceProcAddr) REPLACE(QueueSubmit) REPLACE(CmdWriteTimestamp)
    return name == "vkGetPipelineExecutableStatisticsKHR" ? reinterpret_cast<PFN_vkVoidFunction>(Statistics) : real;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char * name) {
    return replaced(name, real_GetDeviceProcAddr(device, name));
}

}  // namespace

extern "C" VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t * version) {
    *version = std::min(*version, 5u);
    return lavapipe<PFN_vk_icdNegotiateLoaderICDInterfaceVersion>("vk_icdNegotiateLoaderICDInterfaceVersion")(version);
}

extern "C" PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char * name) {
    return replaced(name, lavapipe<PFN_vk_icdGetInstanceProcAddr>("vk_icdGetInstanceProcAddr")(instance, name));
}
