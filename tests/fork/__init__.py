"""A fork of the default llama.cpp with a made-up weight type, and a model that uses it.

It is laid out as the ROCmFP4 forks are: type id 100, with the block and its routines in a folder beside ggml/src.
"""

import math
import re
from pathlib import Path

import gguf
import numpy as np

from tuner.build import base
from tuner.llamacpp.source.tree import Tree

TYPE, TYPE_ID, BLOCK_VALUES, BLOCK_BYTES = "q4_twin", 100, 64, 35
FOLDER = "ggml/twin"
QUICK_BUILD = f"-DCMAKE_PROJECT_INCLUDE={Path(__file__).with_name('quick.cmake')}"

_TRAITS = """    [GGML_TYPE_Q4_TWIN] = {
        .type_name      = "q4_twin",
        .blck_size      = QK_TWIN,
        .type_size      = sizeof(block_twin),
        .is_quantized   = true,
        .to_float       = twin_dequantize,
        .from_float_ref = twin_quantize,
    },"""
_QUANTIZE = """        case GGML_TYPE_Q4_TWIN:
            twin_quantize(src + start, (char *) dst + start_row * row_size, n);
            result = nrows * row_size;
            break;"""
_CPU_TRAITS = """    [GGML_TYPE_Q4_TWIN] = {
        .from_float   = twin_quantize,
        .vec_dot      = twin_dot_q8_0,
        .vec_dot_type = GGML_TYPE_Q8_0,
        .nrows        = 1,
    },"""
_CUDA_TRAITS = """struct ggml_cuda_type_traits<GGML_TYPE_Q4_TWIN> {
    static constexpr int qk = QK_TWIN;
    static constexpr int qr = QR_TWIN;
    static constexpr int qi = QI_TWIN;
    static constexpr int bs = sizeof(block_twin);
};

template<>"""
# What goes before the one line that matches.
_INSERTED = {
    "ggml/include/ggml.h": {r"GGML_TYPE_COUNT +=": f"        GGML_TYPE_Q4_TWIN = {TYPE_ID}, // made up"},
    "ggml/src/CMakeLists.txt": {r" ggml-quants\.c$": "            ../twin/twin.c"},
    "ggml/src/ggml.c": {
        r'#include "ggml-quants.h"': '#include "../twin/twin.h"',
        r"\[GGML_TYPE_MXFP4\] =": _TRAITS,
        r"result = quantize_mxfp4": _QUANTIZE,
    },
    "ggml/src/ggml-cpu/ggml-cpu.c": {
        r'#include "quants.h"': '#include "../../twin/twin.h"',
        r"\[GGML_TYPE_MXFP4\] =": _CPU_TRAITS,
    },
    "ggml/src/ggml-cuda/common.cuh": {
        r'#include "ggml-common.h"': '#include "../../twin/twin.h"',
        r"struct ggml_cuda_type_traits<GGML_TYPE_MXFP4>": _CUDA_TRAITS,
    },
    "ggml/src/ggml-cuda/vecdotq.cuh": {r"#define VDR_MXFP4_Q8_1_MMVQ": '#include "../../twin/twin-dot.cuh"'},
    "ggml/src/ggml-cuda/mmvq.cu": {
        r"return vec_dot_mxfp4_q8_1;": "        case GGML_TYPE_Q4_TWIN:\n            return vec_dot_twin_q8_1;",
        r"return VDR_MXFP4_Q8_1_MMVQ;": "        case GGML_TYPE_Q4_TWIN:\n            return VDR_TWIN_Q8_1_MMVQ;",
    },
}


def changes(tree):
    """The files in which the fork differs from `tree`."""
    files = {f"{FOLDER}/{path.name}": path.read_text() for path in Path(__file__).with_name("twin").iterdir()}
    for name, insertions in _INSERTED.items():
        text = tree.read(name)
        for pattern, lines in insertions.items():
            [line] = re.finditer(f"^.*{pattern}", text, re.MULTILINE)
            text = f"{text[: line.start()]}{lines}\n{text[line.start() :]}"
        files[name] = re.sub(r"(GGML_TYPE_COUNT += )\d+", rf"\g<1>{TYPE_ID + 1}", text)
    return files


def write(tree, root):
    base.copy_tree(tree, changes(tree), root)
    return Tree.at(root)


def write_model(path):
    """Random weights. Only the embedding, which no matmul reads, is of a type of upstream's."""
    layers, width, hidden, rng = 2, 256, 512, np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(1024)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(hidden)
    writer.add_tokenizer_model("none")

    norms, matrices = ["output_norm"], {"output": (hidden, width)}
    for layer in (f"blk.{number}" for number in range(layers)):
        norms += [f"{layer}.attn_norm", f"{layer}.ffn_norm"]
        matrices |= {f"{layer}.attn_{role}": (width, width) for role in ("q", "k", "v", "output")}
        matrices |= {f"{layer}.ffn_{role}": (hidden, width) for role in ("gate", "up")}
        matrices[f"{layer}.ffn_down"] = width, hidden
    writer.add_tensor("token_embd.weight", rng.standard_normal((hidden, width), np.float32))
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name, shape in matrices.items():
        blocks = rng.integers(256, size=(math.prod(shape) // BLOCK_VALUES, BLOCK_BYTES), dtype=np.uint8)
        # The shift.
        blocks[:, -1] = 15
        # The gguf package would look up the type's size for unsigned bytes.
        writer.add_tensor(f"{name}.weight", blocks.view(np.int8), shape, TYPE_ID)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
