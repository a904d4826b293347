ggml/src/ggml-cuda/ggml-cuda.cu:
  - &declare
    anchor: '\A(?:\ufeff)?#include .*'
    insert: '#include "../ggml-tuner/tuner-hook-gpu.cuh"'
  - anchor: '^static void ggml_cuda_mul_mat\([^){]*\)\s*\{'
    insert: '    if (ggml_tuner_gpu_matmul(ctx, src0, src1, nullptr, dst, nullptr)) { return; }'
  - anchor: '^static void ggml_cuda_mul_mat_id\([^){]*\)\s*\{'
    insert: '    if (ggml_tuner_gpu_matmul(ctx, dst->src[0], dst->src[1], dst->src[2], dst, nullptr)) { return; }'
  - anchor: '^static enum ggml_status ggml_backend_cuda_graph_compute\([^){]*\bcgraph\)\s*\{'
    insert: |-
      #ifdef USE_CUDA_GRAPH
          if (ggml_tuner_gpu_graphs_stale(backend->context)) { ((ggml_backend_cuda_context *) backend->context)->cuda_graphs.clear(); }
      #endif
          const ggml_tuner_gpu_walk tuner_walk(cgraph);
  - anchor: &fuse '^[ \t]*int nodes_to_skip = ggml_cuda_try_fuse\(cuda_ctx, cgraph, i\);'
    place: before
    optional: true
    insert: '                if (const int taken = ggml_tuner_gpu_nodes(*cuda_ctx, cgraph, i, ggml_cuda_compute_forward)) { i += taken - 1; continue; }'
  - anchor: *fuse
    optional: true
    insert: '                if (nodes_to_skip == 0) { nodes_to_skip = ggml_tuner_gpu_fuse(*cuda_ctx, cgraph, i); }'

# Fused calls never pass through the dispatchers above.
ggml/src/ggml-cuda/mmvq.cu:
  - *declare
  - anchor: '^void ggml_cuda_mul_mat_vec_q\([^){]*\bfusion\)\s*\{'
    insert: &fused '    if (fusion && ggml_tuner_gpu_matmul(ctx, src0, src1, ids, dst, fusion)) { return; }'

ggml/src/ggml-cuda/mmvf.cu:
  - *declare
  - anchor: '^void ggml_cuda_mul_mat_vec_f\([^){]*\bfusion\)\s*\{'
    insert: *fused

ggml/src/ggml-cuda/mmq.cu:
  - *declare
  - anchor: '^void ggml_cuda_mul_mat_q\([^){]*\bfusion\)\s*\{'
    optional: true
    insert: *fused

ggml/src/ggml-cuda/fattn.cu:
  - *declare
  - anchor: '(?s)^static void ggml_cuda_flash_attn_ext_mma_f16\(.*^static void ggml_cuda_flash_attn_ext_vec\(.*^void ggml_cuda_flash_attn_ext\([^){]*\)\s*\{'
    optional: true
    insert: '    if (ggml_tuner_gpu_attention(ctx, dst, { ggml_cuda_flash_attn_ext_vec, ggml_cuda_flash_attn_ext_tile, ggml_cuda_flash_attn_ext_mma_f16 })) { return; }'
