// The CUDA tracer. CUPTI fills buffers with a record for each kernel, copy and set, in graphs too. All that the
// program's own threads do here is to take an empty buffer.
#include "spool.h"

#include <cupti_activity.h>

#include <cstring>
#include <utility>
#include <vector>

namespace {

using namespace tracer;

constexpr size_t buffer_bytes = 1 << 20, most_buffers = 128;

struct state {
    std::mutex                                mutex;
    std::vector<uint8_t *>                    empty;
    std::vector<std::pair<uint8_t *, size_t>> filled;
    size_t                                    buffers = 0;
    int64_t                                   clock_offset = 0;
    spool                                     out;
};

// Never destroyed: CUPTI calls back while the process exits.
state & the = *new state;

// Given no buffer, CUPTI drops records and counts them.
void CUPTIAPI lend(uint8_t ** buffer, size_t * size, size_t * most_records) {
    std::lock_guard<std::mutex> lock(the.mutex);
    *buffer = nullptr;
    if (!the.empty.empty()) {
        *buffer = the.empty.back();
        the.empty.pop_back();
    } else if (the.buffers < most_buffers) {
        *buffer = static_cast<uint8_t *>(calloc(buffer_bytes, 1));
        ++the.buffers;
    }
    *size         = *buffer ? buffer_bytes : 0;
    *most_records = 0;
}

void CUPTIAPI take_back(CUcontext, uint32_t, uint8_t * buffer, size_t, size_t used) {
    std::lock_guard<std::mutex> lock(the.mutex);
    if (buffer) {
        the.filled.emplace_back(buffer, used);
    }
}

template <typename Record> void add(const Record & record, launch what) {
    // It had not finished, or the device had no room for its times.
    if (record.start == 0 || record.end < record.start) {
        return the.out.drop(1);
    }
    what.device = record.deviceId;
    what.stream = record.streamId;
    the.out.add(what, int64_t(record.start) + the.clock_offset, int64_t(record.end) + the.clock_offset);
}

const char * copy_name(uint8_t kind) {
    switch (kind) {
        case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD: return "memcpy HtoD";
        case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH: return "memcpy DtoH";
        case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD: return "memcpy DtoD";
        default:                              return "memcpy";
    }
}

// Later versions of these records only add fields, so the ones that CUDA 11.8 has serve every toolkit.
void add(const CUpti_Activity * record) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        const auto & k = *reinterpret_cast<const CUpti_ActivityKernel8 *>(record);
        add(k, { "kernel",
                 k.name ? k.name : "unnamed",
                 { k.gridX, k.gridY, k.gridZ, k.blockX, k.blockY, k.blockZ, k.registersPerThread,
                   k.staticSharedMemory + k.dynamicSharedMemory, k.localMemoryPerThread } });
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        const auto & copy = *reinterpret_cast<const CUpti_ActivityMemcpy5 *>(record);
        add(copy, { "copy", copy_name(copy.copyKind) });
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
        add(*reinterpret_cast<const CUpti_ActivityMemcpyPtoP4 *>(record), { "copy", "memcpy PtoP" });
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
        add(*reinterpret_cast<const CUpti_ActivityMemset4 *>(record), { "set", "memset" });
    }
}

void collect(uint32_t flush) {
    cuptiActivityFlushAll(flush);
    std::unique_lock<std::mutex> lock(the.mutex);
    const auto                   filled = std::exchange(the.filled, {});
    lock.unlock();
    for (const auto & [buffer, used] : filled) {
        for (CUpti_Activity * record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
            add(record);
        }
        memset(buffer, 0, used);
        lock.lock();
        the.empty.push_back(buffer);
        lock.unlock();
    }
    size_t dropped = 0;
    cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped);
    the.out.drop(dropped);
    the.out.publish();
}

bool succeeds(CUptiResult result) {
    if (result != CUPTI_SUCCESS) {
        const char * name = "an unknown error";
        cuptiGetResultString(result, &name);
        the.out.warn(std::string("CUPTI answers ") + name +
                     ". It needs a driver as new as the toolkit, and no other profiler on the same process.");
    }
    return result == CUPTI_SUCCESS;
}

void start(const std::filesystem::path & folder) {
    the.out.open(folder);
    // Otherwise CUPTI clears each buffer on the thread that launches.
    uint8_t zeroed = 1;
    size_t  size   = sizeof(zeroed);
    cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &zeroed);
    if (succeeds(cuptiActivityRegisterCallbacks(lend, take_back))) {
        for (const CUpti_ActivityKind kind : { CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                               CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET }) {
            succeeds(cuptiActivityEnable(kind));
        }
    }
    uint64_t now = 0;
    cuptiGetTimestamp(&now);
    the.clock_offset = now_ns() - int64_t(now);
}

void finish() {
    collect(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    the.out.close();
}

}  // namespace

TRACER_EXPORT void tuner_trace_start(const char * folder) {
    start(std::filesystem::u8path(folder));
}

TRACER_EXPORT void tuner_trace_flush() {
    collect(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

// The driver calls this in every process that starts CUDA with this library in CUDA_INJECTION64_PATH.
TRACER_EXPORT int InitializeInjection() {
    static std::once_flag once;
    if (const auto folder = folder_from_environment(); !folder.empty()) {
        std::call_once(once, [&] {
            start(folder);
            the.out.publish();
            until_exit([] { collect(0); }, finish);
        });
    }
    return 1;
}
