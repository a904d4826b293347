// The CUDA and HIP backends' hooks. Declarations only, so that a new table recompiles no upstream file.
#pragma once

struct ggml_backend_cuda_context;
struct ggml_cuda_mm_fusion_args_host;
struct ggml_cgraph;
struct ggml_tensor;

// True if a tuned kernel has been launched for `output`.
bool ggml_tuner_gpu_matmul(ggml_backend_cuda_context & context, const ggml_tensor * weights, const ggml_tensor * input,
                           const ggml_tensor * ids, ggml_tensor * output, const ggml_cuda_mm_fusion_args_host * fusion);

// For a node that upstream has not fused. If a tuned kernel has been launched for it and those behind it, how many those are.
int ggml_tuner_gpu_fuse(ggml_backend_cuda_context & context, ggml_cgraph * graph, int node);

bool ggml_tuner_gpu_graphs_stale(const void * context);

// The matmuls that this thread sends from now on are nodes of `graph`.
void ggml_tuner_gpu_graph_begins(ggml_cgraph * graph);
