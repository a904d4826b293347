// Tiles of whole rows that reach shared memory ahead of their turn. Step n uses stage n % count, and a stage has one
// tile of each matrix. All threads of the block make every call.
#pragma once

#include "tuner-copies.cuh"

namespace tuner {

// Addresses and sizes are multiples of 16 bytes.
template <int matrices> struct tile_source {
    const char * from[matrices];
    int          bytes;  // of each matrix: fewer in the last tile, and none past it
};

// By the copy engine, which one thread instructs.
template <int count, int matrices, bool evict_first> class bulk_tiles {
public:
    __device__ __forceinline__ bulk_tiles(char * memory, int tile_bytes) : ring(memory, matrices * tile_bytes), tile_bytes(tile_bytes) {}

    __device__ __forceinline__ void hold(const tile_source<matrices> &) {}

    __device__ __forceinline__ void fill(int step, const tile_source<matrices> & tile) {
        if (threadIdx.x == 0 && tile.bytes > 0) {
            ring.expect(step, matrices * tile.bytes);
#pragma unroll
            for (int m = 0; m < matrices; ++m) {
                ring.template copy<evict_first>(step, m * tile_bytes, tile.from[m], tile.bytes);
            }
        }
    }

    __device__ __forceinline__ const char * wait(int step) const { return ring.wait(step); }

private:
    stage_ring<count> ring;
    int               tile_bytes;
};

// By all threads. Each keeps up to `held` times 16 bytes of each matrix in registers while the block sums another tile.
// With 0 it copies straight to shared memory, which from Ampere on does not wait for the bytes.
template <int count, int matrices, int threads, int held, bool evict_first> class thread_tiles {
public:
    __device__ __forceinline__ thread_tiles(char * memory, int tile_bytes) : memory(memory), tile_bytes(tile_bytes) {}

    // Ahead of fill(), while the stage is still being read.
    __device__ __forceinline__ void hold([[maybe_unused]] const tile_source<matrices> & tile) {
        if constexpr (held > 0) {
            each_held(tile, [&](int m, int at, uint4 & own) { own = by_words(*reinterpret_cast<const uint4 *>(tile.from[m] + at)); });
        }
    }

    __device__ __forceinline__ void fill(int step, const tile_source<matrices> & tile) {
        char * const to = stage(step);
        if constexpr (held > 0) {
            each_held(tile, [&](int m, int at, uint4 & own) { *reinterpret_cast<uint4 *>(to + m * tile_bytes + at) = by_words(own); });
        } else {
#pragma unroll 2
            for (int at = 16 * threadIdx.x; at < tile.bytes; at += 16 * threads) {
#pragma unroll
                for (int m = 0; m < matrices; ++m) {
                    copy_16_bytes<evict_first>(to + m * tile_bytes + at, tile.from[m] + at);
                }
            }
            end_copies();
        }
    }

    // Every step up to `step + count - 1` has been filled.
    __device__ __forceinline__ const char * wait(int step) const {
        if constexpr (held == 0) {
            wait_for_copies<count - 1>();
        }
        __syncthreads();
        return stage(step);
    }

private:
    __device__ __forceinline__ char * stage(int step) const { return memory + unsigned(step) % count * matrices * tile_bytes; }

    template <typename F> __device__ __forceinline__ void each_held(const tile_source<matrices> & tile, F visit) {
#pragma unroll
        for (int i = 0; i < held; ++i) {
            if (const int at = 16 * (i * threads + threadIdx.x); at < tile.bytes) {
#pragma unroll
                for (int m = 0; m < matrices; ++m) {
                    visit(m, at, registers[m][i]);
                }
            }
        }
    }

    char * memory;
    int    tile_bytes;
    uint4  registers[matrices][held > 0 ? held : 1] = {};
};

}  // namespace tuner
