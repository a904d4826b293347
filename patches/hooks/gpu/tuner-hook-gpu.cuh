// The CUDA and HIP backends' hooks. Declarations only, so that a new table recompiles no upstream file.
#pragma once

struct ggml_backend_cuda_context;
struct ggml_cuda_mm_fusion_args_host;
struct ggml_cgraph;
struct ggml_tensor;

// True if a tuned kernel has been launched for `output`.
bool ggml_tuner_gpu_matmul(ggml_backend_cuda_context & context, const ggml_tensor * weights, const ggml_tensor * input,
                           const ggml_tensor * ids, ggml_tensor * output, const ggml_cuda_mm_fusion_args_host * fusion);

// Upstream's own attention kernels.
struct ggml_tuner_attention_families {
    void (*vector)(ggml_backend_cuda_context &, ggml_tensor *);
    void (*tile)(ggml_backend_cuda_context &, ggml_tensor *);
    void (*mma)(ggml_backend_cuda_context &, ggml_tensor *);
};

bool ggml_tuner_gpu_attention(ggml_backend_cuda_context & context, ggml_tensor * output, const ggml_tuner_attention_families & families);

// Ahead of upstream's fusions. Gives how many nodes from `node` on have been launched. `compute` launches one by itself.
int ggml_tuner_gpu_nodes(ggml_backend_cuda_context & context, ggml_cgraph * graph, int node,
                         bool (*compute)(ggml_backend_cuda_context &, ggml_tensor *));

// For a node that upstream has not fused. If a tuned kernel has been launched for it and those behind it, how many those are.
int ggml_tuner_gpu_fuse(ggml_backend_cuda_context & context, ggml_cgraph * graph, int node);

bool ggml_tuner_gpu_graphs_stale(const void * context);

// While it lives, this thread sends nodes of `graph`.
struct ggml_tuner_gpu_walk {
    explicit ggml_tuner_gpu_walk(ggml_cgraph * graph);
    ~ggml_tuner_gpu_walk();
};
