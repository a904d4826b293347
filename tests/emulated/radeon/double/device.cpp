// The card that is played, its errors and its memory.
#include "double.h"

#include <sys/mman.h>

#include <cstdarg>
#include <cstring>
#include <map>
#include <utility>

namespace {

constexpr size_t memory_bytes = size_t(8) << 30, guard_bytes = 1 << 20, page = 4096, alignment = 256;

hipError_t last_error = hipSuccess;

// Never destroyed: libraries free their memory as the process ends.
auto & allocations = *new std::map<const char *, size_t>;

size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

}  // namespace

const card & card::played() {
    static const card played = [] {
        card         read;
        const char * text = getenv("RADEON_CARD");
        if (!text || sscanf(text, "%15[^,],%d,%d", read.arch, &read.lanes, &read.multiprocessors) != 3) {
            fail("RADEON_CARD names no card");
        }
        return read;
    }();
    return played;
}

void fail(const char * format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    abort();
}

hipError_t refuse(hipError_t error) {
    return last_error = error;
}

bool on_device(const void * address) {
    auto found = allocations.upper_bound(static_cast<const char *>(address));
    return found != allocations.begin() && (--found, address < found->first + found->second);
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

const char * hipGetErrorName(hipError_t error) {
    switch (error) {
        case hipErrorOutOfMemory:              return "out of memory";
        case hipErrorInvalidConfiguration:     return "invalid configuration argument";
        case hipErrorNoBinaryForGpu:           return "no kernel image is available for execution on the device";
        case hipErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
        case hipErrorNotSupported:             return "the double has no clock, and the test supplied none";
        default:                               return "invalid argument";
    }
}

const char * hipGetErrorString(hipError_t error) { return hipGetErrorName(error); }

hipError_t hipRuntimeGetVersion(int * version) { return *version = HIP_VERSION, hipSuccess; }

hipError_t hipGetDeviceCount(int * count) { return *count = 1, hipSuccess; }

hipError_t hipGetDevice(int * device) { return *device = 0, hipSuccess; }

hipError_t hipSetDevice(int device) { return device ? refuse(hipErrorInvalidDevice) : hipSuccess; }

hipError_t hipDeviceGetPCIBusId(char * text, int size, int) { return snprintf(text, size, "0000:00:00.0"), hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t * device, int) {
    *device = {};
    strcpy(device->name, "Emulated Radeon");
    strcpy(device->gcnArchName, card::played().arch);
    device->warpSize            = card::played().lanes;
    device->multiProcessorCount = card::played().multiprocessors;
    device->totalGlobalMem      = memory_bytes;
    device->sharedMemPerBlock   = lds_bytes;
    device->maxThreadsPerBlock  = 1024;
    device->l2CacheSize         = 1 << 16;
    return hipSuccess;
}

// Workgroups run one after another, so they cannot wait for each other.
hipError_t hipDeviceGetAttribute(int * value, hipDeviceAttribute_t attribute, int) {
    return attribute == hipDeviceAttributeCooperativeLaunch ? *value = 0, hipSuccess : refuse(hipErrorInvalidValue);
}

hipError_t hipMemGetInfo(size_t * free, size_t * total) {
    *free = *total = memory_bytes;
    for (const auto & [address, bytes] : allocations) {
        *free -= bytes;
    }
    return hipSuccess;
}

// It is full of NaN, and ends at pages that fault.
hipError_t hipMalloc(void ** address, size_t wanted) {
    size_t free, total;
    if (hipMemGetInfo(&free, &total) != hipSuccess || wanted > free) {
        return refuse(hipErrorOutOfMemory);
    }
    const size_t bytes = round_up(wanted, alignment), pages = round_up(bytes, page);
    char * const first = static_cast<char *>(mmap(nullptr, pages + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) + guard_bytes;
    mprotect(first, pages, PROT_READ | PROT_WRITE);
    memset(first, 0xff, pages);
    allocations[first + pages - bytes] = bytes;
    return *address = first + pages - bytes, hipSuccess;
}

hipError_t hipFree(void * address) {
    const auto taken = allocations.extract(static_cast<char *>(address));
    if (!taken) {
        return address ? refuse(hipErrorInvalidValue) : hipSuccess;
    }
    const size_t pages = round_up(taken.mapped(), page);
    munmap(static_cast<char *>(address) + taken.mapped() - pages - guard_bytes, pages + 2 * guard_bytes);
    return hipSuccess;
}

hipError_t hipHostMalloc(void ** address, size_t bytes, unsigned) { return *address = aligned_alloc(page, round_up(bytes, page)), hipSuccess; }

hipError_t hipHostFree(void * address) { return free(address), hipSuccess; }

hipError_t hipHostGetDevicePointer(void ** device, void * host, unsigned) { return *device = host, hipSuccess; }

hipError_t hipMemcpy2DAsync(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width, size_t height,
                            hipMemcpyKind, hipStream_t stream) {
    return enqueue(stream, "copy", [=] {
        for (size_t row = 0; row < height; ++row) {
            memmove(static_cast<char *>(to) + row * to_pitch, static_cast<const char *>(from) + row * from_pitch, width);
        }
    });
}

hipError_t hipMemcpyAsync(void * to, const void * from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
    return hipMemcpy2DAsync(to, 0, from, 0, bytes, 1, kind, stream);
}

hipError_t hipMemcpy(void * to, const void * from, size_t bytes, hipMemcpyKind kind) { return hipMemcpyAsync(to, from, bytes, kind, nullptr); }

hipError_t hipMemsetAsync(void * to, int value, size_t bytes, hipStream_t stream) {
    return enqueue(stream, "fill", [=] { memset(to, value, bytes); });
}

hipError_t hipMemset(void * to, int value, size_t bytes) { return hipMemsetAsync(to, value, bytes, nullptr); }
