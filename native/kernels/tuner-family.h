// One of upstream's own kernel families, also where its dispatcher would have picked another.
#pragma once

#include "tuner-matmul.h"

namespace tuner {

template <typename C> struct family {
    // Upstream takes what memory it needs from its own pool, as it does for stock.
    static int64_t workspace_bytes(const tuner_call * call) {
        const bool unfused = (call->problem.operands & ~TUNER_EXPERT_INPUTS) == 0 && !call->problem.siblings;
        return unfused && call->gpu.upstream->family_serves(call->gpu.context, C::family) ? 0 : TUNER_DECLINE;
    }

    static int launch(const tuner_call * call) {
        call->gpu.upstream->family_run(call->gpu.context, C::family);
        return 0;
    }
};

}  // namespace tuner
