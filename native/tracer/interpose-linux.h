// On Linux the loader does the work: of two libraries with the same function, the one that came first is called.
#pragma once

#include "spool.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>

#define STAND_IN_FOR(name)           name
#define INTERPOSE(result, name, ...) TRACER_EXPORT result name(__VA_ARGS__)

namespace tracer {

inline bool interpose() {
    return true;
}

// RTLD_NEXT would miss a runtime that came with a plug-in, as llama.cpp's backends can be.
inline void * runtime_function(const char * name) {
    const char * path = nullptr;
    dl_iterate_phdr(
        [](dl_phdr_info * library, size_t, void * found) {
            const char * file = strrchr(library->dlpi_name, '/');
            const bool   is   = file && strncmp(file, "/libamdhip64", 12) == 0;
            *static_cast<const char **>(found) = is ? library->dlpi_name : nullptr;
            return int(is);
        },
        &path);
    return dlsym(path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : RTLD_NEXT, name);
}

}  // namespace tracer
