// One of upstream's own attention kernels, also where its dispatcher would have picked another.
#pragma once

#include "tuner-attention.h"
#include "tuner-gpu.cuh"

#include <cstring>

namespace tuner {

template <typename C> struct attention_family {
    // Whether upstream has device code for it.
    static bool exists(const tuner_attention_call & call) {
        const int  cc = call.gpu.compute_capability, group = call.heads / call.kv_heads;
        const bool usual = call.head_size == 64 || call.head_size == 128 || call.head_size == 256;
        // On AMD's matrix cores only the wide tiles are compiled.
        const bool wide = group % 2 == 0 && call.tokens * std::min(group & -group, 8) > 16;
        return usual && (C::family != TUNER_ATTENTION_MMA || turing_mma_available(cc) || (wide && (amd_wmma_available(cc) || amd_mfma_available(cc))));
    }

    // Upstream has set aside the room for converting a cache only if its own choice needs that.
    static bool reads_as_it_is(const tuner_attention_call & call) {
        return std::strcmp(call.key_type, "f16") == 0 && std::strcmp(call.value_type, "f16") == 0;
    }

    static int64_t workspace_bytes(const tuner_attention_call * call) {
        const bool listed = call->cells && (C::family != TUNER_ATTENTION_MMA || !turing_mma_available(call->gpu.compute_capability));
        return exists(*call) && reads_as_it_is(*call) && !listed ? 0 : TUNER_DECLINE;
    }

    static int launch(const tuner_attention_call * call) {
        call->run_family(call->gpu.context, C::family);
        return 0;
    }
};

}  // namespace tuner
