// What the parts of the double share.
#pragma once

#include <hip/hip_runtime_api.h>

#include <functional>
#include <string>

// RADEON_CARD is "gfx id,lanes of a wave,multiprocessors".
struct card {
    char arch[16];
    int  lanes, multiprocessors;

    static const card & played();
};

constexpr size_t lds_bytes = 64 << 10;

[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char * format, ...);

hipError_t refuse(hipError_t error);

bool on_device(const void * address);

bool capturing(hipStream_t stream);

// Work is done at once, or at each launch of the graph that the stream is captured into. The clock goes by its name.
hipError_t enqueue(hipStream_t stream, const std::string & name, std::function<void()> work);

struct host_kernel {
    void (*entry)(void ** arguments);
    char *static_lds, *static_lds_end;
};

void run_grid(const host_kernel & kernel, dim3 grid, dim3 block, size_t dynamic_bytes, void ** arguments);
