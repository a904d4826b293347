// Our tile sizes in place of those of MMQ's table functions, of which it has one per architecture.
#pragma once

#include "tuner-tables.cuh"

// A width that each of the vendor's tables has for every type. Its row gives what is not free: the shared-memory layout,
// and K_vram, which must be the amount of k that one step of the kernel's loop covers.
#ifdef GGML_USE_HIP
#    define TUNER_TABLE_CALL(name, type, width, fallback) tuner::with_tiles<tuner_mmq_config>(name(type, 64, fallback), width)
#else
#    define TUNER_TABLE_CALL(name, type, width, fallback) tuner::with_tiles<tuner_mmq_config>(name(type, 32, fallback), width)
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
