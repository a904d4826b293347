// MMQ reads its tile sizes from one table function per architecture, not from template arguments. To give it ours
// without editing its header, a unit defines each function's name as TUNER_MMQ_TABLE before including that header.
// So a unit holds one config.
#pragma once

#include "ggml.h"

#include <cstdlib>

// Upstream's inline helpers assert through a function of ggml's, which a kernel library does not link.
#undef GGML_ABORT
#define GGML_ABORT(...) std::abort()

#include "tuner-gpu.cuh"

// The name occurs where the function is defined, `name(ggml_type type, ...)`, and in calls, `name(type, ...)`.
#define TUNER_MMQ_SECOND(first, second, ...) second
#define TUNER_MMQ_CHOOSE(...)                TUNER_MMQ_SECOND(__VA_ARGS__)
#define TUNER_MMQ_STARTS_WITH_type           ~, TUNER_MMQ_CALL
#define TUNER_MMQ_TABLE(name, first, ...)    TUNER_MMQ_CHOOSE(TUNER_MMQ_STARTS_WITH_##first, TUNER_MMQ_DEFINE, ~)(name, first, __VA_ARGS__)
#define TUNER_MMQ_DEFINE(name, ...)          name(__VA_ARGS__)
// A width that each of the vendor's tables has for every type. Its row gives what is not free: the shared-memory layout,
// and K_vram, which must be the amount of k that one step of the kernel's loop covers.
#ifdef GGML_USE_HIP
#    define TUNER_MMQ_CALL(name, type, width, fallback) tuner::with_tiles<tuner_mmq_config>(name(type, 64, fallback), width)
#else
#    define TUNER_MMQ_CALL(name, type, width, fallback) tuner::with_tiles<tuner_mmq_config>(name(type, 32, fallback), width)
#endif

namespace tuner {

template <typename C, typename Row> constexpr __host__ __device__ Row with_tiles(Row row, int width) {
    row.nthreads  = C::nwarps * C::warp_size;
    row.occupancy = C::occupancy;
    row.I         = C::tile_rows;
    row.J         = width;
    row.stream_k  = C::stream_k > 0;
    return row;
}

}  // namespace tuner
