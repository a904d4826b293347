// The HIP tracer. It stands between a program and the runtime, and puts an event on either side of each launch.
// It links to nothing: the runtime is whichever the program has loaded.
#define __HIP_PLATFORM_AMD__ 1
#include "spool.h"

#ifdef _WIN32
#    include "interpose-windows.h"
#else
#    include "interpose-linux.h"
#endif

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

// rocBLAS launches through this. Its own header needs a HIP compiler.
extern "C" hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                                               size_t, hipStream_t, void **, void **, hipEvent_t, hipEvent_t, uint32_t);

namespace {

using namespace tracer;

void * required_function(const char * name) {
    void * const function = runtime_function(name);
    if (!function) {
        fprintf(stderr, "error: the tracer needs %s, which this HIP runtime lacks\n", name);
        _Exit(1);
    }
    return function;
}

// The runtime's function of that name.
#define REAL(name)                                                                               \
    ([] {                                                                                        \
        static const auto found = reinterpret_cast<decltype(&::name)>(required_function(#name)); \
        return found;                                                                            \
    }())

// Or null.
#define IF_PRESENT(name) reinterpret_cast<decltype(&::name)>(runtime_function(#name))

constexpr size_t most_pending = 1 << 14;

struct span {
    launch     what;
    hipEvent_t start, end;
};

// Events tell only the time between two of them, as a float, so each span is placed from the one before.
struct timeline {
    std::vector<hipEvent_t> spare;
    std::deque<span>        pending;
    hipEvent_t              last    = nullptr;
    double                  last_ns = 0;
};

struct state {
    std::mutex                               mutex;
    std::atomic<bool>                        on = false;
    std::map<int, timeline>                  devices;
    std::map<hipStream_t, int64_t>           streams;
    std::unordered_map<const void *, launch> functions;
    std::set<std::string>                    names;
    spool                                    out;
};

// Never destroyed: a program may launch while it exits.
state & the = *new state;

// Writes the spans that have ended. With `wait`, that is all of them.
void collect(timeline & device, bool wait) {
    for (; !device.pending.empty(); device.pending.pop_front()) {
        const span &     next   = device.pending.front();
        const hipError_t status = wait ? REAL(hipEventSynchronize)(next.end) : REAL(hipEventQuery)(next.end);
        if (status == hipErrorNotReady) {
            return;
        }
        float since_last = 0, duration = 0;
        if (status != hipSuccess || REAL(hipEventElapsedTime)(&since_last, device.last, next.start) != hipSuccess ||
            REAL(hipEventElapsedTime)(&duration, next.start, next.end) != hipSuccess) {
            the.out.drop(1);
            continue;
        }
        if (duration < 0) {
            the.out.warn("The device's clock ran backwards over some short dispatches, which count as taking no time.");
        }
        device.last_ns += since_last * 1e6;
        the.out.add(next.what, std::llround(device.last_ns), std::llround(device.last_ns + std::max(duration, 0.0f) * 1e6));
        device.spare.insert(device.spare.end(), { std::exchange(device.last, next.start), next.end });
    }
}

void collect_all(bool wait) {
    std::lock_guard<std::mutex> lock(the.mutex);
    for (auto & [number, device] : the.devices) {
        collect(device, wait);
    }
    the.out.publish();
}

// At the first launch, and no earlier, so that the exit handler runs before the runtime's own.
bool tracing() {
    static std::once_flag once;
    std::call_once(once, [] {
        if (const auto folder = folder_from_environment(); !folder.empty() && !the.on) {
            the.out.open(folder);
            the.out.publish();
            the.on = true;
            until_exit([] { collect_all(false); },
                       [] {
                           the.on = false;
                           collect_all(true);
                           the.out.close();
                       });
        }
    });
    return the.on;
}

hipEvent_t mark(timeline & device, hipStream_t stream) {
    hipEvent_t event = nullptr;
    if (!device.spare.empty()) {
        event = device.spare.back();
        device.spare.pop_back();
    }
    if ((event || REAL(hipEventCreate)(&event) == hipSuccess) && REAL(hipEventRecord)(event, stream) == hipSuccess) {
        return event;
    }
    if (event) {
        device.spare.push_back(event);
    }
    // The program would take the error for its own.
    (void) REAL(hipGetLastError)();
    return nullptr;
}

// The runtime may make one of its launch calls through another.
thread_local bool inside = false;

// `describe` gives the launch, and `call` makes it. A call that is only being captured into a graph is no dispatch.
template <typename Describe, typename Call> hipError_t timed(hipStream_t stream, Describe describe, Call call) {
    hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
    int                    number  = 0;
    if (inside || !tracing() || REAL(hipStreamIsCapturing)(stream, &capture) != hipSuccess ||
        capture != hipStreamCaptureStatusNone || REAL(hipGetDevice)(&number) != hipSuccess) {
        return call();
    }
    std::unique_lock<std::mutex> lock(the.mutex);
    timeline &                   device = the.devices[number];
    launch                       what   = describe();
    what.device                         = number;
    what.stream                         = the.streams.try_emplace(stream, the.streams.size()).first->second;
    if (!device.last && (device.last = mark(device, stream))) {
        (void) REAL(hipEventSynchronize)(device.last);
        device.last_ns = double(now_ns());
    }
    if (device.pending.size() >= most_pending) {
        collect(device, false);
    }
    const hipEvent_t start = device.last && device.pending.size() < most_pending ? mark(device, stream) : nullptr;

    // A copy can block, and must not hold up the program's other threads.
    lock.unlock();
    inside                  = true;
    const hipError_t status = call();
    inside                  = false;
    lock.lock();

    if (const hipEvent_t end = start && status == hipSuccess ? mark(device, stream) : nullptr) {
        device.pending.push_back({ what, start, end });
        return status;
    }
    if (start) {
        device.spare.push_back(start);
    }
    the.out.drop(status == hipSuccess);
    return status;
}

const char * name_of(hipFunction_t function) {
    static const auto name = IF_PRESENT(hipKernelNameRef);
    return name ? name(function) : nullptr;
}

// The runtime for Windows does not export the first of these, and has the second from HIP 6.2 on.
const char * name_of(const void * function, hipStream_t stream) {
    static const auto name   = IF_PRESENT(hipKernelNameRefByPtr);
    static const auto lookup = IF_PRESENT(hipGetFuncBySymbol);
    if (name) {
        return name(function, stream);
    }
    hipFunction_t found = nullptr;
    return lookup && lookup(&found, function) == hipSuccess ? name_of(found) : nullptr;
}

launch & remember(const void * function, const char * name) {
    if (!name) {
        the.out.warn("This HIP runtime does not tell the names of some kernels. They are called `unnamed`.");
    }
    return the.functions[function] = { "kernel", the.names.insert(name ? name : "unnamed").first->c_str() };
}

launch shaped(launch what, dim3 grid, dim3 block, size_t dynamic_bytes) {
    auto & [gx, gy, gz, bx, by, bz, registers, shared, scratch] = what.shape;
    std::tie(gx, gy, gz, bx, by, bz) = std::tie(grid.x, grid.y, grid.z, block.x, block.y, block.z);
    shared += shared == unknown ? 0 : int64_t(dynamic_bytes);
    return what;
}

launch host_function(const void * function, hipStream_t stream) {
    if (const auto known = the.functions.find(function); known != the.functions.end()) {
        return known->second;
    }
    launch &          what = remember(function, name_of(function, stream));
    hipFuncAttributes used = {};
    if (REAL(hipFuncGetAttributes)(&used, function) == hipSuccess) {
        what.shape[6] = used.numRegs;
        what.shape[7] = int64_t(used.sharedSizeBytes);
        what.shape[8] = int64_t(used.localSizeBytes);
    }
    return what;
}

launch module_function(hipFunction_t function) {
    if (const auto known = the.functions.find(function); known != the.functions.end()) {
        return known->second;
    }
    launch & what  = remember(function, name_of(function));
    int      place = 6;
    for (const auto attribute :
         { HIP_FUNC_ATTRIBUTE_NUM_REGS, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES }) {
        int value           = 0;
        what.shape[place++] = REAL(hipFuncGetAttribute)(&value, attribute, function) == hipSuccess ? value : unknown;
    }
    return what;
}

launch copy(hipMemcpyKind kind) {
    switch (kind) {
        case hipMemcpyHostToDevice:   return { "copy", "memcpy HtoD" };
        case hipMemcpyDeviceToHost:   return { "copy", "memcpy DtoH" };
        case hipMemcpyDeviceToDevice: return { "copy", "memcpy DtoD" };
        default:                      return { "copy", "memcpy" };
    }
}

}  // namespace

// Begins a stand-in, and gives real_NAME() for the runtime's own. It compiles only if the headers agree on its type.
#define STAND_IN(name, ...)                                                                   \
    INTERPOSE(hipError_t, name, __VA_ARGS__);                                                 \
    static auto real_##name() {                                                               \
        using function          = decltype(static_cast<hipError_t (*)(__VA_ARGS__)>(&::name)); \
        static const auto found = reinterpret_cast<function>(required_function(#name));       \
        return found;                                                                         \
    }                                                                                         \
    hipError_t STAND_IN_FOR(name)(__VA_ARGS__)

STAND_IN(hipLaunchKernel, const void * f, dim3 grid, dim3 block, void ** args, size_t shared, hipStream_t stream) {
    return timed(stream, [&] { return shaped(host_function(f, stream), grid, block, shared); },
                 [&] { return real_hipLaunchKernel()(f, grid, block, args, shared, stream); });
}

STAND_IN(hipLaunchCooperativeKernel, const void * f, dim3 grid, dim3 block, void ** args, unsigned shared, hipStream_t stream) {
    return timed(stream, [&] { return shaped(host_function(f, stream), grid, block, shared); },
                 [&] { return real_hipLaunchCooperativeKernel()(f, grid, block, args, shared, stream); });
}

STAND_IN(hipModuleLaunchKernel, hipFunction_t f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
         unsigned shared, hipStream_t stream, void ** args, void ** extra) {
    return timed(stream, [&] { return shaped(module_function(f), { gx, gy, gz }, { bx, by, bz }, shared); },
                 [&] { return real_hipModuleLaunchKernel()(f, gx, gy, gz, bx, by, bz, shared, stream, args, extra); });
}

// Here the grid is in work-items.
STAND_IN(hipExtModuleLaunchKernel, hipFunction_t f, uint32_t gx, uint32_t gy, uint32_t gz, uint32_t bx, uint32_t by, uint32_t bz,
         size_t shared, hipStream_t stream, void ** args, void ** extra, hipEvent_t start, hipEvent_t stop, uint32_t flags) {
    const auto blocks = [](uint64_t items, uint32_t each) { return each ? uint32_t((items + each - 1) / each) : 0; };
    const dim3 grid(blocks(gx, bx), blocks(gy, by), blocks(gz, bz));
    return timed(stream, [&] { return shaped(module_function(f), grid, { bx, by, bz }, shared); }, [&] {
        return real_hipExtModuleLaunchKernel()(f, gx, gy, gz, bx, by, bz, shared, stream, args, extra, start, stop, flags);
    });
}

STAND_IN(hipMemcpyAsync, void * to, const void * from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
    return timed(stream, [&] { return copy(kind); }, [&] { return real_hipMemcpyAsync()(to, from, bytes, kind, stream); });
}

STAND_IN(hipMemcpy2DAsync, void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width, size_t height,
         hipMemcpyKind kind, hipStream_t stream) {
    return timed(stream, [&] { return copy(kind); },
                 [&] { return real_hipMemcpy2DAsync()(to, to_pitch, from, from_pitch, width, height, kind, stream); });
}

STAND_IN(hipMemsetAsync, void * to, int value, size_t bytes, hipStream_t stream) {
    return timed(stream, [] { return launch{ "set", "memset" }; }, [&] { return real_hipMemsetAsync()(to, value, bytes, stream); });
}

STAND_IN(hipGraphLaunch, hipGraphExec_t graph, hipStream_t stream) {
    const auto describe = [] {
        the.out.warn("The program launched graphs, whose kernels are not seen: each launch is one dispatch, named `graph`.");
        return launch{ "kernel", "graph" };
    };
    return timed(stream, describe, [&] { return real_hipGraphLaunch()(graph, stream); });
}

// After the stand-ins, which have entered their names by now.
[[maybe_unused]] static const bool interposed = interpose();

TRACER_EXPORT void tuner_trace_start(const char * folder) {
    the.out.open(std::filesystem::u8path(folder));
    the.on = true;
}

TRACER_EXPORT void tuner_trace_flush() {
    collect_all(true);
}
