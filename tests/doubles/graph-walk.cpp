// Runs two steps of a model on the CPU, and prints what the GPU hook would launch for the second if every record were there.
//
//     graph-walk MODEL TOKENS SEQUENCES CACHE_TYPE [a tensor that the caller reads]
#include "ggml.h"
#include "llama.h"

#include <dlfcn.h>

// What ggml-cuda's own header would declare.
struct ggml_cuda_mm_fusion_args_host {
    const ggml_tensor *gate, *x_bias, *gate_bias, *x_scale, *gate_scale, *shared_up, *shared_gate, *shared_dst;
    ggml_glu_op glu_op;
    float       glu_limit;
};

#include "tuner-attention-describe.h"
#include "tuner-node-runs.h"
#include "tuner-state-updates.h"

static bool         printing;
static const char * watched = "";

static void print(const tuner_request & request) {
    char key[4096];
    request.spell(request.call, key, sizeof(key));
    puts(key);
}

// Gives the nodes that it has taken.
static int take(tuner_walk & walk, const std::map<int, tuner_state_update> & updates, int at) {
    ggml_tensor * const * nodes = walk.graph->nodes;
    tuner_attention_call  attention;
    if (updates.count(at)) {
        const tuner_state_update & update = updates.at(at);
        tuner_delta_call           delta;
        GGML_ASSERT(tuner_describe_delta(delta, nodes[update.gather], nodes[at], nodes[update.copy]));
        print(tuner_delta_request("", &delta));
        return update.copy + 1 - at;
    } else if (nodes[at]->op == GGML_OP_FLASH_ATTN_EXT && tuner_describe_attention(attention, nodes[at])) {
        print(tuner_attention_request("", &attention));
    } else if (const tuner_projections group = tuner_projections_at(walk, at); group.nodes) {
        printf("%s", group.norm ? "norm" : "plain");
        for (const tuner_early_result & output : group.outputs) {
            printf(" %s", (group.gated.nodes ? group.gated.matmul : nodes[output.node])->src[0]->name);
            walk.launched.insert(nodes[output.node]);
        }
        puts("");
        return group.nodes;
    } else if (const tuner_run fused = tuner_run_at(walk.graph, at); fused.nodes) {
        return fused.nodes;
    } else if (const tuner_node_run run = tuner_node_run_at(walk, at); run.nodes && !tuner_is_projection(nodes[at])) {
        const std::string      text = run.program.text();
        const tuner_nodes_call call = { text.c_str(), run.program.tokens, {}, nullptr, {} };
        print(tuner_nodes_request("", &call));
        return run.nodes;
    }
    return 1;
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t scheduler, ggml_cgraph * graph) {
    tuner_walk walk;
    walk.graph = graph;
    for (int at = 0; at < graph->n_nodes; ++at) {
        graph->nodes[at]->flags |= strcmp(graph->nodes[at]->name, watched) == 0 ? GGML_TENSOR_FLAG_OUTPUT : 0;
    }
    const auto updates = tuner_put_off_gathers(walk);
    for (int at = 0; printing && (at = tuner_next_busy(graph, at)) < graph->n_nodes;) {
        at += walk.launched.count(graph->nodes[at]) ? 1 : take(walk, updates, at);
    }
    return reinterpret_cast<decltype(&ggml_backend_sched_graph_compute_async)>(dlsym(RTLD_NEXT, __func__))(scheduler, graph);
}

int main(int count, char ** words) {
    const int tokens = atoi(words[2]), sequences = atoi(words[3]);
    watched          = count > 5 ? words[5] : "no tensor";
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_model_params load  = llama_model_default_params();
    llama_context_params run = llama_context_default_params();
    load.use_extra_bufts     = false;
    run.n_ctx = 256 * sequences, run.n_seq_max = sequences, run.n_threads = run.n_threads_batch = 1;
    run.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    run.type_k = run.type_v = strcmp(words[4], "f16") == 0 ? GGML_TYPE_F16 : strcmp(words[4], "q8_0") == 0 ? GGML_TYPE_Q8_0 : GGML_TYPE_Q4_0;
    llama_context * context = llama_init_from_model(llama_model_load_from_file(words[1], load), run);
    llama_batch     batch   = llama_batch_init(tokens, 0, 1);
    batch.n_tokens          = tokens;
    for (int step = 0, each = tokens / sequences; step < 2; ++step, printing = true) {
        for (int i = 0; i < tokens; ++i) {
            batch.token[i] = i, batch.pos[i] = step * each + i % each, batch.n_seq_id[i] = 1, batch.seq_id[i][0] = i / each, batch.logits[i] = 1;
        }
        if (llama_decode(context, batch) != 0) {
            return 1;
        }
    }
}
