// Asks the table library what it would run, on the cards and problems that it has records for and on others.
#include "tuner-table.cpp"

static int64_t none(const void *) {
    return 0;
}

static const tuner_kernel  first = { "first", none, nullptr }, second = { "second", none, nullptr };
static const tuner_key     tuned = { "mul_mat", "q4_K", "none", { 4096, 4096 }, 1, 1 };
static const tuner_entry   entries[] = { { "cuda-sm_90-132", tuned, &first }, { "hip-gfx1100-96", tuned, &second } };

static void ask(const char * target, const tuner_key & key) {
    const tuner_request  request = { target, key, nullptr, nullptr };
    const tuner_kernel * kernel  = ggml_tuner_choose(&request, nullptr).kernel;
    std::printf("%s ", kernel ? kernel->name : "stock");
}

extern "C" TUNER_EXPORT void before_and_after_a_split() {
    ggml_tuner_add(entries, 2);
    for (int round = 0; round < 2; ++round) {
        for (const char * target : { "cuda-sm_90-132", "hip-gfx1100-96", "cuda-sm_90-114" }) {
            ask(target, tuned);
        }
        ggml_tuner_tensors_are_split();
    }
}

extern "C" TUNER_EXPORT void unloading() {
    const auto ask_both = [] { ask("cuda-sm_90-132", tuned), ask("hip-gfx1100-96", tuned); };
    const tuner_table_part staying(entries, 1);
    {
        const tuner_table_part leaving(entries + 1, 1);
        ask_both();
    }
    ask_both();
}

extern "C" TUNER_EXPORT void neighbours() {
    ggml_tuner_add(entries, 2);
    for (const char * target : { "hip-gfx1100-96", "hip-gfx1103-12", "hip-gfx1100_override-96" }) {
        ask(target, tuned);
    }
    tuner_key others[]   = { tuned, tuned, tuned, tuned, tuned };
    others[0].numbers[0] = 4095;
    others[1].numbers[1] = 512;
    others[2].low = others[2].high = 2;
    others[3].type                 = "q5_K";
    others[4].numbers[4]           = 2;
    for (const tuner_key & other : others) {
        ask("hip-gfx1100-96", other);
    }
}
