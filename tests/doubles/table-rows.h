// In place of a GPU's table entry: the CPU kernel, with a cost that depends on the entry's value and on the shape.
#pragma once

#include "tuner-rows.h"

#include <chrono>
#include <string_view>

namespace doubles {

struct plain {
    static constexpr int mapping = 0, chunk_rows = 16, tile_columns = 1, tile_k = 0, prefetch_rows = 0, private_input = 0;
};

// For q8_0 both values are right, and 1 is the faster. For q6_K, 0 is slow on short rows and 1 skips odd matrices.
template <int value> struct table_rows : tuner::rows<plain> {
    static int launch(const tuner_call * call) {
        const tuner_problem & p        = call->problem;
        const bool            flawed   = std::string_view(p.type) == "q6_K";
        const int             extra_us = value == 1 ? 0 : !flawed ? 90 : p.k == 256 ? 500 : 0;
        const auto            until    = std::chrono::steady_clock::now() + std::chrono::microseconds(extra_us);
        while (std::chrono::steady_clock::now() < until) {
        }
        return flawed && value == 1 && p.rows % 2 ? 0 : rows::launch(call);
    }
};

}  // namespace doubles
