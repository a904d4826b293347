// Repacked experts for a few tokens, on products of our own that fetch ahead as they go.
#pragma once

#include "tuner-repacked.h"

// GCC does not align the stack for 256-bit vectors on Windows.
#if (defined(__x86_64__) || defined(_M_X64)) && (!defined(__MINGW32__) || defined(__clang__))
#    define TUNER_HAS_OCTETS
#    include "tuner-octets.h"
#endif

namespace tuner {

// On x86-64, ggml repacks only if it was built for AVX2.
template <typename C> struct streamed_product {
#ifdef TUNER_HAS_OCTETS
    using layout = typename C::layout;

    static bool serves(const tuner_repacked_call & whole) {
        const tuner_cpu & cpu = whole.call.cpu;
        return whole.group_rows == 8 && 8 * cpu.weight_block_bytes == layout::bytes && cpu.input_block_bytes == layout::input_bytes;
    }

    static void multiply(const tuner_repacked_call & whole, float * output, const char * weights, const char * input, int count) {
        const int blocks = int(whole.call.problem.k / layout::values), each = count / 8 / C::streams, done = 8 * each * C::streams;
        octets::multiply<layout, C::streams, 1024 * C::ahead_kb>(blocks, output, weights, input, each);
        octets::multiply<layout, 1, 1024 * C::ahead_kb>(blocks, output + done, weights + done * whole.call.row_bytes, input, (count - done) / 8);
    }
#else
    static bool serves(const tuner_repacked_call &) { return false; }

    static void multiply(const tuner_repacked_call &, float *, const char *, const char *, int) {}
#endif
};

template <typename C> struct streamed_tiles : C {
    static constexpr int tile_columns = 4, prefetch_rows = 0;
};

template <typename C> using streamed = repacked<streamed_tiles<C>, streamed_product<C>>;

}  // namespace tuner
