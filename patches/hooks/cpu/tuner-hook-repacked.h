// The hook for repacked experts. Included by repack.cpp.
#pragma once

#include "tuner-hook-cpu.h"
#include "tuner-repacked-call.h"

static bool ggml_tuner_cpu_repacked(const ggml_compute_params * params, ggml_tensor * output, ggml_type input_type, int group_rows,
                                    tuner_repacked_product by_one, tuner_repacked_product by_fours,
                                    decltype(tuner_repacked_call::quantize_four) quantize_four) {
    tuner_repacked_call whole;
    if (!tuner_cpu_describe(&whole.call, params, output, input_type)) {
        return false;
    }
    whole.call.problem.operands |= TUNER_REPACKED;
    whole.group_rows    = group_rows;
    whole.by_one        = by_one;
    whole.by_fours      = by_fours;
    whole.quantize_four = quantize_four;
    return tuner_cpu_run(&whole.call, params, output);
}
