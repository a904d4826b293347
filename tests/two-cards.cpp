// Asks the table library what each of three cards would run, before and after a model is split by rows.
#include "tuner-table.cpp"

extern "C" TUNER_EXPORT void ask() {
    const auto          none    = [](const tuner_call *) { return int64_t(0); };
    const tuner_kernel  first   = { "first", none, nullptr }, second = { "second", none, nullptr };
    const tuner_problem problem = { "mul_mat", "q4_K", 4096, 4096, 1, 1, 0, 0, "none", 0, 0, 0 };
    const tuner_entry   entries[] = { { "cuda-sm_90-132", problem, &first }, { "cuda-sm_89-128", problem, &second } };
    ggml_tuner_add(entries, 2);
    for (int round = 0; round < 2; ++round) {
        for (const char * target : { "cuda-sm_90-132", "cuda-sm_89-128", "cuda-sm_90-114" }) {
            tuner_call call = {};
            call.target     = target;
            call.problem    = problem;
            const tuner_kernel * kernel = ggml_tuner_choose(&call, nullptr).kernel;
            std::printf("%s ", kernel ? kernel->name : "stock");
        }
        ggml_tuner_tensors_are_split();
    }
}
