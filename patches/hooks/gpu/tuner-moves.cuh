// Memory for results whose own is still in use. A moved tensor points there until its last reader has been launched.
#pragma once

#include "../ggml-cuda/common.cuh"
#include "tuner-walk.h"

#include <deque>

namespace {

class moved_results {
public:
    // Where the node is to be written.
    void * place(ggml_backend_cuda_context & context, const tuner_early_result & result) {
        const ggml_tensor * node = tuner_walk::current().graph->nodes[result.node];
        if (result.moves) {
            room & own      = free_room(context, ggml_nbytes(node));
            own.last_reader = result.readers.nodes.back();
            const auto home = static_cast<const char *>(node->data);
            for (ggml_tensor * alias : result.readers.aliases) {
                own.homes.emplace_back(alias, alias->data);
                alias->data = own.memory.get() + (static_cast<const char *>(alias->data) - home);
            }
        }
        return node->data;
    }

    void end_before(int node) {
        for (room & one : rooms) {
            for (; one.last_reader < node && !one.homes.empty(); one.homes.pop_back()) {
                one.homes.back().first->data = one.homes.back().second;
            }
        }
    }

    // The pool takes its memory back only in the reverse order.
    void end_all() {
        end_before(INT32_MAX);
        while (!rooms.empty()) {
            rooms.pop_back();
        }
    }

private:
    struct room {
        room(ggml_cuda_pool & pool, size_t size) : memory(pool, size), bytes(size) {}

        ggml_cuda_pool_alloc<char>                    memory;
        size_t                                        bytes;
        int                                           last_reader = 0;
        std::vector<std::pair<ggml_tensor *, void *>> homes;
    };

    room & free_room(ggml_backend_cuda_context & context, size_t bytes) {
        const auto found = std::find_if(rooms.begin(), rooms.end(), [&](const room & one) { return one.homes.empty() && one.bytes >= bytes; });
        return found == rooms.end() ? rooms.emplace_back(context.pool(), bytes) : *found;
    }

    std::deque<room> rooms;
};

thread_local moved_results moves;

}  // namespace
