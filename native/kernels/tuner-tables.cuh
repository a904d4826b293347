// Upstream's kernels read their tile sizes from table functions, not from template arguments. To give them ours without
// editing their header, a unit defines each function's name as TUNER_TABLE before including it. A call then becomes
// the unit's TUNER_TABLE_CALL. So a unit holds one config.
#pragma once

#include "ggml.h"

#include <cstdlib>

// Upstream's inline helpers assert through a function of ggml's, which a kernel library does not link.
#undef GGML_ABORT
#define GGML_ABORT(...) std::abort()

#include "tuner-gpu.cuh"

// The name occurs where the function is defined, `name(ggml_type type, ...)`, and in calls, `name(type, ...)`.
#define TUNER_TABLE_SECOND(first, second, ...) second
#define TUNER_TABLE_CHOOSE(...)                TUNER_TABLE_SECOND(__VA_ARGS__)
#define TUNER_TABLE_STARTS_WITH_type           ~, TUNER_TABLE_CALL
#define TUNER_TABLE_STARTS_WITH_DKQ            ~, TUNER_TABLE_CALL
#define TUNER_TABLE(name, first, ...)          TUNER_TABLE_CHOOSE(TUNER_TABLE_STARTS_WITH_##first, TUNER_TABLE_DEFINE, ~)(name, first, __VA_ARGS__)
#define TUNER_TABLE_DEFINE(name, ...)          name(__VA_ARGS__)
