// The contract between llama.cpp's hooks, the table library and a tuned kernel.
// Plain C and free of ggml symbols: a Windows DLL exports none of its backend's internals.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#    define TUNER_EXPORT __declspec(dllexport)
#else
#    define TUNER_EXPORT __attribute__((visibility("default")))
#endif

#define TUNER_KEY_NUMBERS 8

// What a call is looked up by. Its op says what the variant and the numbers mean, and what the range runs along.
// Names are spelled as ggml spells them, since forks renumber the enums.
struct tuner_key {
    const char * op;
    const char * type;
    const char * variant;
    int64_t      numbers[TUNER_KEY_NUMBERS];
    int64_t      low;  // in a call, both ends are the same
    int64_t      high;
};

struct tuner_gpu {
    void * stream;
    int    compute_capability;  // as ggml numbers it
    int    multiprocessors;
    int    warp_size;
    size_t shared_bytes;      // the most that a block may opt in to
    bool   dependent_launch;  // a kernel may start before the one ahead of it has finished
    bool   constant_weights;  // no kernel of this graph writes them
    void * context;
    const struct tuner_services * upstream;  // for a matmul
};

#define TUNER_DECLINE (-1)

// `call` is the struct of the kernel's op.
struct tuner_kernel {
    const char * name;
    int64_t (*workspace_bytes)(const void * call);  // or TUNER_DECLINE, and stock runs
    int (*launch)(const void * call);               // 0, or the runtime's error code
};

struct tuner_entry {
    const char *                target;
    struct tuner_key            key;
    const struct tuner_kernel * kernel;
};

#ifdef __cplusplus
template <typename Solver, typename Call> struct tuner_untyped {
    static int64_t workspace_bytes(const void * call) { return Solver::workspace_bytes(static_cast<const Call *>(call)); }

    static int launch(const void * call) { return Solver::launch(static_cast<const Call *>(call)); }
};
#endif
