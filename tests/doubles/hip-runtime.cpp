// Stands in for the HIP runtime on a machine with the GPUs in DOUBLE_GPUS: "name,arch,multiprocessors,integrated,MiB;...".
// It picks visible devices as ROCm's does. With DOUBLE_WINDOWS it ignores their order, as the Windows one does.
// Its device is a clock that each launch moves on. With DOUBLE_BEHIND, no event has ended until it is waited for.
#include "hip-double.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct properties {
    char   name[256], identities[32];
    size_t memory;
    char   before_count[92];
    int    multiprocessors, watchdog, integrated;
    char   before_bus[184];
    int    bus;
    char   before_cache[28];
    int    cache;
    char   before_arch[540], arch[256], rest[56];
};

std::vector<std::string> split(const char * variable, char by) {
    std::istringstream       text(getenv(variable) ? getenv(variable) : "");
    std::vector<std::string> parts;
    for (std::string part; getline(text, part, by);) {
        parts.push_back(part);
    }
    return parts;
}

std::vector<properties> visible() {
    const auto gpus   = split("DOUBLE_GPUS", ';');
    auto       wanted = split("HIP_VISIBLE_DEVICES", ',');
    wanted            = wanted.empty() ? split("CUDA_VISIBLE_DEVICES", ',') : wanted;
    for (size_t i = 0, all = wanted.empty(); all && i < gpus.size(); ++i) {
        wanted.push_back(std::to_string(i));
    }
    if (getenv("DOUBLE_WINDOWS")) {
        std::sort(wanted.begin(), wanted.end());
    }
    std::vector<properties> found;
    for (const std::string & ordinal : wanted) {
        properties p = {};
        p.bus        = stoi(ordinal);
        if (size_t(p.bus) >= gpus.size()) {
            break;
        }
        if (sscanf(gpus[p.bus].c_str(), "%255[^,],%255[^,],%d,%d,%zu", p.name, p.arch, &p.multiprocessors, &p.integrated,
                   &p.memory) != 5) {
            continue;  // a GPU that the runtime does not support
        }
        p.memory <<= 20;
        p.cache = 4 << 20;
        if (const auto version = split("HSA_OVERRIDE_GFX_VERSION", '.'); version.size() == 3) {
            strcpy(p.arch, ("gfx" + version[0] + version[1] + version[2]).c_str());
        }
        found.push_back(p);
    }
    return found;
}

struct dim3 {
    unsigned x, y, z;
};

struct attributes {
    int    binary_version, cache_mode;
    size_t constant_bytes, scratch_bytes;
    int    most_dynamic_bytes, most_threads, registers, carve_out, ptx_version;
    size_t shared_bytes;
};

struct event {
    long long at;
    bool      waited_for;
};

constexpr int invalid_configuration = 9, not_ready = 600, unsupported_in_capture = 900;

std::atomic<long long> clock_ns  = 0;
std::atomic<bool>      capturing = false;

int run(long long nanoseconds) {
    clock_ns += capturing ? 0 : nanoseconds;
    return 0;
}

}  // namespace

DOUBLE_EXPORT int hipGetDeviceCount(int * count) {
    if (getenv("DOUBLE_CRASH")) {
        fputs("error: the double was told to crash\n", stderr);
        _Exit(134);
    }
    *count = int(visible().size());
    return *count ? 0 : 100;
}

DOUBLE_EXPORT int hipGetDevicePropertiesR0600(properties * into, int device) {
    *into = visible().at(device);
    return 0;
}

DOUBLE_EXPORT int hipRuntimeGetVersion(int * version) {
    *version = 70152802;
    return 0;
}

DOUBLE_EXPORT const char * hipGetErrorName(int error) {
    return error == 100 ? "hipErrorNoDevice" : "hipErrorUnknown";
}

DOUBLE_EXPORT int hipGetDevice(int * device) {
    return *device = 0;
}

DOUBLE_EXPORT int hipGetLastError() {
    return 0;
}

DOUBLE_EXPORT int hipLaunchKernel(const double_kernel * kernel, dim3 grid, dim3 block, void **, size_t, void *) {
    if (block.x * block.y * block.z > 1024) {
        return invalid_configuration;
    }
    // For the double of rocprofv3.
    if (FILE * log = getenv("DOUBLE_LAUNCHES") ? fopen(getenv("DOUBLE_LAUNCHES"), "a") : nullptr) {
        fprintf(log, "%s %u %u %ld\n", kernel->name, grid.x, block.x, kernel->nanoseconds);
        fclose(log);
    }
    return run(kernel->nanoseconds);
}

DOUBLE_EXPORT int hipLaunchCooperativeKernel(const double_kernel * kernel, dim3 grid, dim3 block, void **, unsigned, void *) {
    return hipLaunchKernel(kernel, grid, block, nullptr, 0, nullptr);
}

DOUBLE_EXPORT int hipModuleLaunchKernel(const double_kernel * kernel) {
    return run(kernel->nanoseconds);
}

DOUBLE_EXPORT int hipExtModuleLaunchKernel(const double_kernel * kernel) {
    return run(kernel->nanoseconds);
}

DOUBLE_EXPORT int hipMemcpyAsync(void *, const void *, size_t bytes) {
    return run(bytes);
}

DOUBLE_EXPORT int hipMemcpy2DAsync(void *, size_t, const void *, size_t, size_t width, size_t height) {
    return run(width * height);
}

DOUBLE_EXPORT int hipMemsetAsync(void *, int, size_t bytes) {
    return run(bytes);
}

DOUBLE_EXPORT int hipGraphLaunch() {
    return run(5000);
}

DOUBLE_EXPORT int hipStreamBeginCapture() {
    capturing = true;
    return 0;
}

DOUBLE_EXPORT int hipStreamEndCapture() {
    capturing = false;
    return 0;
}

DOUBLE_EXPORT int hipStreamIsCapturing(void *, int * status) {
    *status = capturing;
    return 0;
}

// As in the list of exports for Windows, amdhip.def.
#ifndef _WIN32
DOUBLE_EXPORT const char * hipKernelNameRefByPtr(const double_kernel * kernel) {
    return kernel->name;
}
#endif

DOUBLE_EXPORT int hipGetFuncBySymbol(const double_kernel ** function, const double_kernel * kernel) {
    *function = kernel;
    return 0;
}

DOUBLE_EXPORT const char * hipKernelNameRef(const double_kernel * kernel) {
    return kernel->name;
}

DOUBLE_EXPORT int hipFuncGetAttributes(attributes * into, const double_kernel * kernel) {
    into->registers     = kernel->registers;
    into->shared_bytes  = kernel->shared_bytes;
    into->scratch_bytes = kernel->scratch_bytes;
    return 0;
}

DOUBLE_EXPORT int hipFuncGetAttribute(int * value, int attribute, const double_kernel * kernel) {
    const int values[] = { 1024, kernel->shared_bytes, 0, kernel->scratch_bytes, kernel->registers };
    *value             = values[attribute];
    return 0;
}

DOUBLE_EXPORT int hipEventCreate(event ** made) {
    *made = new event;
    return 0;
}

DOUBLE_EXPORT int hipEventRecord(event * mark) {
    *mark = { clock_ns, false };
    return capturing ? unsupported_in_capture : 0;
}

DOUBLE_EXPORT int hipEventQuery(const event * mark) {
    return getenv("DOUBLE_BEHIND") && !mark->waited_for ? not_ready : 0;
}

DOUBLE_EXPORT int hipEventSynchronize(event * mark) {
    mark->waited_for = true;
    return 0;
}

DOUBLE_EXPORT int hipEventElapsedTime(float * milliseconds, const event * from, const event * to) {
    *milliseconds = float((to->at - from->at) / 1e6);
    return 0;
}
