// In place of a GPU's table entry: the CPU kernel, with a cost that depends on the entry's value and on the shape.
#pragma once

#include "tuner-rows.h"

#include <chrono>

namespace doubles {

enum { even, fast_but_for_short_rows, fast_but_for_odd_rows };

struct plain {
    static constexpr int mapping = 0, chunk_rows = 16, tile_columns = 1, tile_k = 0, prefetch_rows = 0, private_input = 0;
};

template <int value> struct table_rows : tuner::rows<plain> {
    static int launch(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        const int extra_us = value == even ? 70 : value == fast_but_for_short_rows && p.k == 256 ? 400 : 0;
        const auto until   = std::chrono::steady_clock::now() + std::chrono::microseconds(extra_us);
        while (std::chrono::steady_clock::now() < until) {
        }
        return value == fast_but_for_odd_rows && p.rows % 2 ? 0 : rows::launch(call);
    }
};

}  // namespace doubles
