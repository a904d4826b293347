// A run of small nodes, as a hook describes it to a kernel: a program for one token, and where each of its items lies.
// docs/database.md has the program's grammar.
#pragma once

#include "tuner-abi.h"

#define TUNER_MOST_ITEMS 48

struct tuner_item {
    char *          data;
    int64_t         stride;      // bytes from one token to the next or, in a table or a cache, from one row
    const int32_t * parameters;  // a node's, as ggml keeps them
};

// No result overlaps an input.
struct tuner_nodes_call {
    const char *      program;
    int64_t           tokens;
    struct tuner_item items[TUNER_MOST_ITEMS];

    void *           workspace;
    struct tuner_gpu gpu;
};
