// The table library: which kernel serves which problem on which device.
#pragma once

#include "tuner-abi.h"

// A call needs no dllimport, so the same declarations serve a static build.
#ifdef TUNER_TABLE_BUILD
#    define TUNER_API TUNER_EXPORT
#else
#    define TUNER_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

// For the hooks.

struct tuner_request {
    const char *     target;
    struct tuner_key key;
    const void *     call;
    void (*spell)(const void * call, char * text, size_t room);  // the database's key for it
};

struct tuner_choice {
    const struct tuner_kernel * kernel;  // null: run stock
    size_t                      workspace_bytes;
    void *                      lent_workspace;  // null: the hook provides it
};

// Device time between two points on a backend's stream.
struct tuner_stopwatch {
    void (*start)(void * backend_context);
    double (*stop)(void * backend_context);  // waits, and gives seconds
    int passes_ahead;                        // untimed ones, the last of which keeps the device busy meanwhile
};

// False while there is nothing to look up or count, so that an empty table costs one call.
TUNER_API bool ggml_tuner_active(void);
// `tensor` names the weights. Pass null from all but one of the threads that share a call.
TUNER_API struct tuner_choice ggml_tuner_choose(const struct tuner_request * request, const char * tensor);
// True once after each change of the table: graphs captured before it hold the old kernels.
TUNER_API bool ggml_tuner_table_changed(const void * backend_context);
TUNER_API bool ggml_tuner_offer_stopwatch(const struct tuner_stopwatch * stopwatch);
// A model is being split by rows or tensors. No record was measured that way, so GPUs run stock from here on.
TUNER_API void ggml_tuner_tensors_are_split(void);

// Null, except in a rehearsal. Then no kernel is launched, and what a driver must compile for one is handed to this.
typedef void (*tuner_defer_fn)(void (*work)(void * data), void * data);
TUNER_API tuner_defer_fn ggml_tuner_rehearsal(void);

// For generated tables, as their library is loaded and unloaded.

TUNER_API void ggml_tuner_add(const struct tuner_entry * entries, size_t count);
TUNER_API void ggml_tuner_remove(const struct tuner_entry * entries, size_t count);

// For the harness, between graphs. What `entries` points to must outlive the next change.

typedef void (*tuner_dispatch_fn)(void * user, const char * target, const char * problem, const char * kernel,
                                  size_t workspace_bytes, const char * tensor, uint64_t count);

TUNER_API void ggml_tuner_install(const struct tuner_entry * entries, size_t count);
TUNER_API void ggml_tuner_install_built_in(void);
// Starts or stops counting dispatches, from zero.
TUNER_API void ggml_tuner_count(bool on);
TUNER_API void ggml_tuner_each_dispatch(tuner_dispatch_fn visit, void * user);
TUNER_API void ggml_tuner_lend_workspace(void * (*allocate)(size_t bytes));
TUNER_API void ggml_tuner_rehearse(tuner_defer_fn defer);
TUNER_API const struct tuner_stopwatch * ggml_tuner_stopwatch(void);

#ifdef __cplusplus
}

// A backend that is a module may be unloaded while others go on.
struct tuner_table_part {
    const tuner_entry * entries;
    size_t              count;

    tuner_table_part(const tuner_entry * own, size_t own_count) : entries(own), count(own_count) { ggml_tuner_add(entries, count); }

    ~tuner_table_part() { ggml_tuner_remove(entries, count); }
};
#endif
