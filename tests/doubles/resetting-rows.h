// A CPU kernel that ends its process the way a GPU driver's faults do.
#pragma once

#include "tuner-rows.h"

#include <cstdio>
#include <cstdlib>

namespace doubles {

struct plain {
    static constexpr int mapping = 0, chunk_rows = 16, tile_columns = 1, tile_k = 0, prefetch_rows = 0, private_input = 0;
};

template <typename C> struct resetting : tuner::rows<plain> {
    static int launch(const tuner_call * call) {
        if (*C::last_words) {
            std::fprintf(stderr, "%s\n", C::last_words);
            std::_Exit(134);
        }
        return rows::launch(call);
    }
};

}  // namespace doubles
