// A right kernel that is slow in a model, unless it is told to hurry.
#pragma once

#include "faulty-rows.h"

namespace faulty {

template <int milliseconds> struct dawdling : tuner::rows<plain> {
    static int launch(const tuner_call * call) {
        if (in_a_model(*call)) {
            std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
        }
        return rows::launch(call);
    }
};

}  // namespace faulty
