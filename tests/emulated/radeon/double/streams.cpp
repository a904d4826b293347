// Streams, graphs and events. The time is the test's: without its clock, no span can be read.
#include "double.h"

#include <dlfcn.h>

#include <vector>

struct ihipGraph {
    std::vector<std::function<void()>> nodes;
};

struct hipGraphExec : ihipGraph {};

struct ihipStream_t {
    ihipGraph * captured = nullptr;
};

struct ihipEvent_t {
    double seconds = 0;
};

namespace {

const auto clock_seconds = reinterpret_cast<double (*)()>(dlsym(RTLD_DEFAULT, "test_clock_seconds"));
const auto clock_pass    = reinterpret_cast<void (*)(const char *)>(dlsym(RTLD_DEFAULT, "test_clock_pass"));

hipError_t submit(hipStream_t stream, std::function<void()> node) {
    capturing(stream) ? stream->captured->nodes.push_back(std::move(node)) : node();
    return hipSuccess;
}

}  // namespace

bool capturing(hipStream_t stream) {
    return stream && stream != hipStreamPerThread && stream->captured;
}

hipError_t enqueue(hipStream_t stream, const std::string & name, std::function<void()> work) {
    return submit(stream, [name, work = std::move(work)] {
        work();
        if (clock_pass) {
            clock_pass(name.c_str());
        }
    });
}

hipError_t hipStreamCreateWithFlags(hipStream_t * stream, unsigned) { return *stream = new ihipStream_t, hipSuccess; }

hipError_t hipStreamDestroy(hipStream_t stream) { return delete stream, hipSuccess; }

hipError_t hipStreamSynchronize(hipStream_t stream) { return capturing(stream) ? refuse(hipErrorStreamCaptureUnsupported) : hipSuccess; }

hipError_t hipDeviceSynchronize() { return hipSuccess; }

hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus * status) {
    return *status = capturing(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone, hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) { return stream->captured = new ihipGraph, hipSuccess; }

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t * graph) { return *graph = stream->captured, stream->captured = nullptr, hipSuccess; }

hipError_t hipGraphInstantiate(hipGraphExec_t * instance, hipGraph_t graph, hipGraphNode_t *, char *, size_t) {
    return *instance = new hipGraphExec{ *graph }, hipSuccess;
}

hipError_t hipGraphExecUpdate(hipGraphExec_t instance, hipGraph_t graph, hipGraphNode_t *, hipGraphExecUpdateResult * result) {
    if (instance->nodes.size() != graph->nodes.size()) {
        return *result = hipGraphExecUpdateErrorTopologyChanged, refuse(hipErrorGraphExecUpdateFailure);
    }
    return instance->nodes = graph->nodes, *result = hipGraphExecUpdateSuccess, hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t instance, hipStream_t stream) {
    for (const auto & node : instance->nodes) {
        (void) submit(stream, node);
    }
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return delete graph, hipSuccess; }

hipError_t hipGraphExecDestroy(hipGraphExec_t instance) { return delete instance, hipSuccess; }

hipError_t hipEventCreate(hipEvent_t * event) { return *event = new ihipEvent_t, hipSuccess; }

hipError_t hipEventCreateWithFlags(hipEvent_t * event, unsigned) { return hipEventCreate(event); }

hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return submit(stream, [event] { event->seconds = clock_seconds ? clock_seconds() : 0; });
}

hipError_t hipEventQuery(hipEvent_t) { return hipSuccess; }

hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }

hipError_t hipEventElapsedTime(float * milliseconds, hipEvent_t start, hipEvent_t stop) {
    return clock_seconds ? *milliseconds = float((stop->seconds - start->seconds) * 1e3), hipSuccess : refuse(hipErrorNotSupported);
}
