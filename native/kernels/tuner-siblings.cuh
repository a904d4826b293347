// Matrices that multiply one input in one launch. Each has its own blocks of the grid, and the config of its type.
#pragma once

#include "tuner-gpu.cuh"

#include <algorithm>
#include <cstring>
#include <iterator>

namespace tuner {

struct matrix_part {
    const char * weights;
    float *      output;
    int          rows, row_bytes, config;
    int          first_row;  // as if they were stacked
    unsigned     first_block, blocks;
};

struct matrix_parts {
    static constexpr int most = 1 + TUNER_MOST_SIBLINGS;

    matrix_part each[most];
    int         count;

    // Without any if the configs do not fit the call.
    template <typename C, typename... Others> static matrix_parts of(const tuner_call & call) {
        matrix_parts parts = {};
        parts.each[0] = { static_cast<const char *>(call.weights), call.output, int(call.problem.rows), int(call.row_bytes) };
        parts.count   = C::has_siblings == (call.sibling_count > 0);
        if constexpr (C::has_siblings) {
            const char * const types[] = { C::type_name, Others::type_name... };
            for (int i = 0; parts.count && i < call.sibling_count; ++i) {
                const tuner_sibling & own = call.siblings[i];
                const auto type = std::find_if(types, std::end(types), [&](const char * name) { return std::strcmp(name, own.type) == 0; });
                parts.each[i + 1] = { static_cast<const char *>(own.weights), own.output, int(own.rows), int(own.row_bytes), int(type - types), parts.rows() };
                parts.count       = type == std::end(types) || own.rows > call.problem.rows ? 0 : i + 2;
            }
        }
        return parts;
    }

    int rows() const { return count ? each[count - 1].first_row + each[count - 1].rows : 0; }

    // Gives each the blocks that `wanted` names for it, and gives their sum.
    template <typename F> int cover(F wanted) {
        unsigned all = 0;
        for (int i = 0; i < most; ++i) {
            each[i].blocks      = i < count ? wanted(each[i]) : 0;
            each[i].first_block = all;
            all += each[i].blocks;
        }
        return int(all);
    }

    // So that no block has more bytes to read than it must. It gives more than `blocks` only to have one for each.
    int share_out(int blocks, int tile_rows) {
        const auto tiles = [&](const matrix_part & part) { return divide_up(part.rows, tile_rows); };
        if (const int all = cover(tiles); all <= blocks || count == 1) {
            return all <= blocks ? all : cover([&](const matrix_part &) { return std::max(blocks, 1); });
        }
        const auto within = [&](int64_t bytes) {
            return cover([&](const matrix_part & part) { return int(divide_up<int64_t>(tiles(part), std::max<int64_t>(bytes / part.row_bytes, 1))); });
        };
        int64_t too_few = 0, enough = 1;
        for (int i = 0; i < count; ++i) {
            enough = std::max(enough, int64_t(tiles(each[i])) * each[i].row_bytes);
        }
        while (enough - too_few > 1) {
            const int64_t middle = (too_few + enough) / 2;
            (within(middle) <= blocks ? enough : too_few) = middle;
        }
        return within(enough);
    }

    // This block's.
    __device__ __forceinline__ const matrix_part & own() const {
        int index = 0;
#pragma unroll
        for (int i = 1; i < most; ++i) {
            index += blockIdx.x >= each[i].first_block;
        }
        return each[index];
    }
};

template <typename... Configs, typename F> __device__ __forceinline__ void with_config(int index, F use) {
    int next = 0;
    ((next++ == index ? use(Configs{}) : void()), ...);
}

}  // namespace tuner
