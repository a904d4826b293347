#include "../ggml-tuner/tuner-hook-gpu.cuh"

// With no record to serve, the build must not depend on internals that upstream may have changed since.
#ifdef TUNER_STOCK_ONLY

bool ggml_tuner_gpu_matmul(ggml_backend_cuda_context &, const ggml_tensor *, const ggml_tensor *, const ggml_tensor *,
                           ggml_tensor *, const ggml_cuda_mm_fusion_args_host *) {
    return false;
}

bool ggml_tuner_gpu_attention(ggml_backend_cuda_context &, ggml_tensor *, const ggml_tuner_attention_families &) {
    return false;
}

int ggml_tuner_gpu_nodes(ggml_backend_cuda_context &, ggml_cgraph *, int, bool (*)(ggml_backend_cuda_context &, ggml_tensor *)) {
    return 0;
}

int ggml_tuner_gpu_fuse(ggml_backend_cuda_context &, ggml_cgraph *, int) {
    return 0;
}

bool ggml_tuner_gpu_graphs_stale(const void *) {
    return false;
}

ggml_tuner_gpu_walk::ggml_tuner_gpu_walk(ggml_cgraph *) {}

ggml_tuner_gpu_walk::~ggml_tuner_gpu_walk() {}

#else

#include "common.cuh"
#include "ggml-backend-impl.h"

#include "../ggml-tuner/tuner-serve-attention.cuh"
#include "../ggml-tuner/tuner-serve-delta.cuh"
#include "../ggml-tuner/tuner-serve-matmul.cuh"
#include "../ggml-tuner/tuner-serve-nodes.cuh"

namespace {

// Of the graph that is being walked. They are not looked for in one that is replayed.
thread_local std::optional<std::map<int, tuner_state_update>> updates;

cudaEvent_t marks[2];

void mark(void * context, int which) {
    if (!marks[which]) {
        CUDA_CHECK(cudaEventCreateWithFlags(&marks[which], 0));
    }
    CUDA_CHECK(cudaEventRecord(marks[which], static_cast<ggml_backend_cuda_context *>(context)->stream()));
}

const tuner_stopwatch stopwatch = {
    [](void * context) { mark(context, 0); },
    [](void * context) {
        mark(context, 1);
        CUDA_CHECK(cudaEventSynchronize(marks[1]));
        float milliseconds = 0;
#ifdef GGML_USE_HIP
        CUDA_CHECK(hipEventElapsedTime(&milliseconds, marks[0], marks[1]));
#else
        CUDA_CHECK(cudaEventElapsedTime(&milliseconds, marks[0], marks[1]));
#endif
        return milliseconds / 1e3;
    },
    3,  // a direct run, the capture of the graph, and a replay
};

[[maybe_unused]] const bool stopwatch_offered = ggml_tuner_offer_stopwatch(&stopwatch);

bool is_set(const char * variable) {
    return getenv(variable) && atoi(getenv(variable));
}

bool may_fuse() {
    static const bool disabled = is_set("GGML_CUDA_DISABLE_FUSION");
    return !disabled && ggml_tuner_active();
}

}  // namespace

bool ggml_tuner_gpu_matmul(ggml_backend_cuda_context & context, const ggml_tensor * weights, const ggml_tensor * input,
                           const ggml_tensor * ids, ggml_tensor * output, const ggml_cuda_mm_fusion_args_host * fusion) {
    if (!ggml_tuner_active() || (fusion && !tuner_fusion_known)) {
        return false;
    }
    const tuner_fusion operands = fusion ? tuner_read_fusion(*fusion) : tuner_fusion{};
    return serve(context, weights, input, ids, output, fusion ? &operands : nullptr) == answer::hit;
}

bool ggml_tuner_gpu_attention(ggml_backend_cuda_context & context, ggml_tensor * output, const ggml_tuner_attention_families & families) {
    if (ggml_tuner_active() && serve(attention_frame{ context, output, families })) {
        return true;
    }
    finish_ours(context);
    return false;
}

int ggml_tuner_gpu_nodes(ggml_backend_cuda_context & context, ggml_cgraph * graph, int node,
                         bool (*compute)(ggml_backend_cuda_context &, ggml_tensor *)) {
    const ggml_tensor * own = graph->nodes[node];
    if (own->op == GGML_OP_FLASH_ATTN_EXT && !TUNER_HAS_ATTENTION_HOOK) {
        finish_ours(context);
    }
    // Upstream's kernel for it waits before it lets the next one start. If one of ours takes it, that says so again.
    ours_may_be_running = ours_may_be_running && own->op != GGML_OP_SET_ROWS;

    // With it, upstream runs the branches of a graph on streams of their own.
    static const bool branches = is_set("GGML_CUDA_GRAPH_OPT");
    tuner_walk &      walk     = tuner_walk::current();
    if (branches || !may_fuse() || walk.graph != graph) {
        return 0;
    }
    moves.end_before(node);
    if (!updates) {
        updates = tuner_put_off_gathers(walk);
    }
    if (walk.launched.count(own)) {
        return 1;
    }
    if (updates->count(node)) {
        return serve(context, updates->at(node), compute);
    }
    if (const tuner_projections group = tuner_projections_at(walk, node); group.nodes) {
        if (serve(context, group) == answer::hit) {
            return group.nodes;
        }
        if (group.norm) {
            return 0;
        }
    }
    // Behind matmuls that could have been launched together, the run is the same whether they were or not.
    const bool projects = tuner_is_projection(own);
    return projects == (walk.missed.count(own) != 0) ? serve(context, tuner_node_run_at(walk, node), compute) : 0;
}

int ggml_tuner_gpu_fuse(ggml_backend_cuda_context & context, ggml_cgraph * graph, int node) {
    const tuner_run run = may_fuse() ? tuner_run_at(graph, node) : tuner_run{};
    if (run.nodes == 0) {
        return 0;
    }
    ggml_tensor * const * sources = run.matmul->src;
    const answer          given   = serve(context, sources[0], sources[1], sources[2], graph->nodes[node + run.nodes - 1], &run.fusion);
    if (given == answer::miss) {
        tuner_walk::current().missed.insert(graph->nodes + node, graph->nodes + node + run.nodes);
    }
    return given == answer::hit ? run.nodes - 1 : 0;
}

bool ggml_tuner_gpu_graphs_stale(const void * context) {
    return ggml_tuner_table_changed(context);
}

ggml_tuner_gpu_walk::ggml_tuner_gpu_walk(ggml_cgraph * graph) {
    tuner_walk::current().graph = graph;
}

ggml_tuner_gpu_walk::~ggml_tuner_gpu_walk() {
    moves.end_all();
    updates.reset();
    tuner_walk::current() = {};
}

#include "../ggml-tuner/tuner-entries-gpu.cuh"

#endif
