"""The shapes and type mixes of real models, as their widely used GGUFs have them."""

from gguf import GGMLQuantizationType as Type

from tuner.llamacpp.model.standins.gemma4 import Gemma4
from tuner.llamacpp.model.standins.gpt_oss import GptOss
from tuner.llamacpp.model.standins.llama import Llama
from tuner.llamacpp.model.standins.mixes import by_role, medium, with_q6_k
from tuner.llamacpp.model.standins.qwen35 import Qwen35
from tuner.llamacpp.model.standins.standin import StandIn
from tuner.support.errors import unknown

# Unsloth's Q4_K_M of the 9B, and their UD-Q4_K_M of the 35B with its draft head.
_UNSLOTH_9B = with_q6_k(
    medium(Type.Q4_K, attn_v=Type.Q4_K, attn_qkv=Type.Q5_K, ssm_out=Type.Q5_K, ssm_alpha=Type.Q8_0, ssm_beta=Type.Q8_0),
    attn_v=(3, 7, 11, 15, 27),
)
_UNSLOTH_35B = with_q6_k(
    by_role(
        Type.Q8_0,
        output=Type.Q6_K,
        ffn_gate=Type.Q4_K,
        ffn_up=Type.Q4_K,
        ffn_down=Type.Q5_K,
        ssm_alpha=Type.F32,
        ssm_beta=Type.F32,
    ),
    ffn_down=(34, 38, 39),
)
_MXFP4_EXPERTS = by_role(Type.Q8_0, ffn_gate=Type.MXFP4, ffn_up=Type.MXFP4, ffn_down=Type.MXFP4)

STAND_INS: dict[str, StandIn] = {
    "llama3-8b-q4_k_m": Llama(32, 4096, 14336, 32, 8, 128256, 8192, medium(Type.Q4_K)),
    "llama2-7b-q4_0": Llama(32, 4096, 11008, 32, 32, 32000, 4096, by_role(Type.Q4_0, output=Type.Q6_K)),
    "llama3.2-3b-iq4_xs": Llama(
        28, 3072, 8192, 24, 8, 128256, 131072, by_role(Type.IQ4_XS, output=Type.Q6_K), tied=True
    ),
    "mistral-nemo-12b-q5_k_m": Llama(40, 5120, 14336, 32, 8, 131072, 131072, medium(Type.Q5_K)),
    "llama3.2-1b-q8_0": Llama(16, 2048, 8192, 32, 8, 128256, 131072, by_role(Type.Q8_0), tied=True, head_size=64),
    "llama3.2-1b-bf16": Llama(16, 2048, 8192, 32, 8, 128256, 131072, by_role(Type.BF16), tied=True, head_size=64),
    "qwen3-30b-a3b-q4_k_m": Llama(48, 2048, 768, 32, 4, 151936, 40960, medium(Type.Q4_K), experts=128, experts_used=8),
    "qwen3.5-9b-q4_k_m": Qwen35(32, 4096, 12288, 16, 4, 248320, 262144, _UNSLOTH_9B),
    "qwen3.6-35b-a3b-q4_k_m": Qwen35(
        41, 2048, 512, 16, 2, 248320, 262144, _UNSLOTH_35B, experts=256, experts_used=8, drafts=1
    ),
    "gemma4-26b-a4b-q4_k_m": Gemma4(
        30,
        2816,
        704,
        16,
        8,
        262144,
        262144,
        medium(Type.Q4_K),
        experts=128,
        experts_used=8,
        full_kv_heads=2,
        dense_hidden=2112,
        window=1024,
    ),
    "gpt-oss-20b-mxfp4": GptOss(
        24, 2880, 2880, 64, 8, 201088, 131072, _MXFP4_EXPERTS, experts=32, experts_used=4, window=128
    ),
    "tiny-moe": Llama(
        2,
        512,
        256,
        4,
        2,
        4096,
        2048,
        by_role(Type.Q8_0, output=Type.Q6_K, ffn_down=Type.Q6_K),
        toy=True,
        experts=16,
        experts_used=4,
    ),
    "tiny": Llama(
        4,
        512,
        1536,
        4,
        2,
        4096,
        2048,
        by_role(Type.Q8_0, output=Type.Q6_K, ffn_down=Type.Q6_K, attn_output=Type.Q4_0),
        toy=True,
    ),
}


def named(name: str) -> StandIn:
    if name.lower() not in STAND_INS:
        raise unknown("stand-in model", name, STAND_INS)
    return STAND_INS[name.lower()]
