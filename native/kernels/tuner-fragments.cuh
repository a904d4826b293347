// How each vendor's matrix instruction spreads its operands over a warp's lanes.
//
// A lane holds some values of one row or two, and of one column, that lie at the same places along k. Which places
// those are does not matter to the sum, so each lane may take whatever is quickest for it to unpack.
#pragma once

#include "../ggml-cuda/mma.cuh"
#include "tuner-gpu.cuh"

#if defined(TURING_MMA_AVAILABLE) || defined(AMD_WMMA_AVAILABLE) || defined(AMD_MFMA_AVAILABLE)
#    define TUNER_MATRIX_DEVICE_CODE
#endif

namespace tuner {

constexpr int fragment_rows = 16;

#ifdef GGML_USE_HIP
constexpr int fragment_columns = 16;
#else
constexpr int fragment_columns = 8;
#endif

inline bool has_matrix_instructions(int cc, bool bfloat) {
    return amd_wmma_available(cc) || amd_mfma_available(cc) || (bfloat ? ampere_mma_available(cc) : turing_mma_available(cc));
}

#ifdef TUNER_MATRIX_DEVICE_CODE

// The sums of fragment_rows by fragment_columns. `Pair` is the type of the two values in an operand's word.
// Of each four of a lane's sums, the last two lie `pair_distance` rows below the first two.
template <typename Pair> struct fragment {
#    ifdef GGML_USE_HIP
    static constexpr int rows_per_lane = 1, columns_per_lane = 1;
#        ifdef AMD_WMMA_256B_AVAILABLE
    // The upper half of the wave repeats the lower.
    static constexpr int groups = 1, pair_distance = 4;

    static __device__ __forceinline__ int sum_row(int lane, int i) { return 2 * i + lane / 16; }
#        else
    static constexpr int groups = ggml_cuda_get_physical_warp_size() / 16, pair_distance = 2;

    static __device__ __forceinline__ int sum_row(int lane, int i) { return lane / 16 * count + i; }
#        endif
    static __device__ __forceinline__ int line(int lane) { return lane % 16; }

    static __device__ __forceinline__ int group(int lane) { return lane / 16 % groups; }

    static __device__ __forceinline__ int sum_column(int lane, int) { return lane % 16; }
#    else
    static constexpr int rows_per_lane = 2, columns_per_lane = 2, groups = 4, pair_distance = 8;

    // The lane's column, and its first row. Its second is eight further.
    static __device__ __forceinline__ int line(int lane) { return lane / 4; }

    // Lanes of one line share out k in this many groups.
    static __device__ __forceinline__ int group(int lane) { return lane % 4; }

    static __device__ __forceinline__ int sum_row(int lane, int i) { return lane / 4 + i / 2 * 8; }

    static __device__ __forceinline__ int sum_column(int lane, int i) { return lane % 4 * 2 + i % 2; }
#    endif

    static constexpr int count = fragment_rows * fragment_columns / ggml_cuda_get_physical_warp_size();

    ggml_cuda_mma::tile<fragment_rows, fragment_columns, float> sums;

    // Adds the products of 16 values from each lane.
    __device__ __forceinline__ void add(const unsigned (&rows)[rows_per_lane][8], const unsigned (&column)[8]) {
        constexpr auto layout = ggml_cuda_mma::get_input_data_layout();
        constexpr int  words  = 8 / groups;
#    pragma unroll
        for (int first = 0; first < 8; first += words) {
            ggml_cuda_mma::tile<fragment_rows, 8, Pair, layout>    a;
            ggml_cuda_mma::tile<fragment_columns, 8, Pair, layout> b;
#    pragma unroll
            for (int i = 0; i < words; ++i) {
#    pragma unroll
                for (int r = 0; r < rows_per_lane; ++r) {
                    a.x[i * rows_per_lane + r] = same_bits<Pair>(rows[r][first + i]);
                }
                b.x[i] = same_bits<Pair>(column[first + i]);
            }
            ggml_cuda_mma::mma(sums, a, b);
        }
    }
};

#endif

}  // namespace tuner
