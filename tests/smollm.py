"""SmolLM2 135M, a trained model, as a Q4_0 GGUF in the cache."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

from tuner.support import output, paths

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Unavailable(Exception):
    pass


def model():
    path = paths.cache("tests") / f"smollm2-{paths.digest(Path(__file__))}.gguf"
    if not path.exists():
        config, tokenizer, weights = map(_downloaded, ("config.json", "tokenizer.json", "model.safetensors"))
        with output.whole(path) as draft:
            _convert(json.loads(config.read_bytes()), json.loads(tokenizer.read_bytes()), weights, draft)
    return path


def _downloaded(name):
    try:
        return Path(hf_hub_download(REPOSITORY, name))
    except Exception as error:  # Its errors derive from those of whichever HTTP client that version uses.
        raise Unavailable(f"{REPOSITORY} could not be downloaded: {error}") from error


def _convert(config, tokenizer, weights, path):
    writer, layers = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    writer.add_name(REPOSITORY)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names, types = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), gguf.GGMLQuantizationType
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for theirs, values in _tensors(weights):
        name = names.get_name(theirs, [".weight"])
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates a head's neighbouring rows, where the checkpoint pairs its halves.
            values = values.reshape(-1, 2, half_head, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = types.F32 if values.ndim == 1 else types.Q8_0 if name == "token_embd.weight" else types.Q4_0
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """Those of a safetensors file in bfloat16, which its own package reads only into torch."""
    content = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(content[:8], "little")
    for name, tensor in json.loads(bytes(content[8:start])).items():
        if name != "__metadata__":
            assert tensor["dtype"] == "BF16"
            halves = content[start:][slice(*tensor["data_offsets"])].view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
