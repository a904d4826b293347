"""What the stand-ins of all families share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

from gguf import GGMLQuantizationType as Type

from tuner.llamacpp.model.standins import mixes
from tuner.llamacpp.model.standins.parts import Noise, Part, Router, norm

Setting = bool | int | float | str | tuple[int, ...]
Settings = dict[str, Setting]

_RESIDUAL_ROLES = ("attn_output", "ffn_down", "ffn_down_shexp", "ssm_out")


@dataclass(frozen=True)
class StandIn(ABC):
    layers: int
    width: int
    hidden: int
    """With experts, one expert's width."""
    heads: int
    kv_heads: int
    vocabulary: int
    context: int
    mix: mixes.Mix
    _: KW_ONLY
    tied: bool = False
    """The embedding is the output matrix too."""
    toy: bool = False
    """It stands in for no real model."""
    experts: int = 0
    experts_used: int = 0
    head_size: int = 128

    @property
    @abstractmethod
    def architecture(self) -> str: ...

    @abstractmethod
    def _layer(self, layer: int) -> Iterator[Part]:
        """Named without the layer's prefix."""

    def _own_settings(self) -> Settings:
        return {}

    def metadata(self) -> Settings:
        settings: Settings = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "rope.dimension_count": self.head_size,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "vocab_size": self.vocabulary,
        }
        if self.experts:
            settings["expert_count"] = self.experts
            settings["expert_used_count"] = self.experts_used
            settings["expert_feed_forward_length"] = self.hidden
        own = {f"{self.architecture}.{key}": value for key, value in (settings | self._own_settings()).items()}
        return {"general.architecture": self.architecture, **own, "tokenizer.ggml.model": "none"}

    def parts(self) -> Iterator[Part]:
        output = self._matrix("output", 0, self.width, self.vocabulary)
        embedding = replace(self._matrix("token_embd", 0, self.width, self.vocabulary), fill=Noise(1.0))
        yield replace(output, name=embedding.name) if self.tied else embedding
        yield norm("output_norm", self.width)
        if not self.tied:
            yield output
        for layer in range(self.layers):
            yield from (replace(part, name=f"blk.{layer}.{part.name}") for part in self._layer(layer))

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...], Type]]:
        """Name, shape with k first, and type."""
        return ((part.name, part.shape, part.kind) for part in self.parts())

    def _matrix(self, role: str, layer: int, *shape: int, suffix: str = "", among: int = 0) -> Part:
        """It keeps the scale of its input. `among` counts the matrices of a role that not every layer has."""
        kind = mixes.fitting(self.mix(role, layer, among or self.layers), shape[0])
        return Part(f"{role}{suffix}.weight", shape, Noise(1 / math.sqrt(shape[0]), role in _RESIDUAL_ROLES), kind)

    def _attention(self, layer: int, gated: bool = False) -> Iterator[Part]:
        queries, kv = self.head_size * self.heads, self.head_size * self.kv_heads
        yield self._matrix("attn_q", layer, self.width, 2 * queries if gated else queries)
        yield self._matrix("attn_k", layer, self.width, kv)
        yield self._matrix("attn_v", layer, self.width, kv)
        yield self._matrix("attn_output", layer, queries, self.width)

    def _feed_forward(self, layer: int) -> Iterator[Part]:
        suffix, more = ("_exps", (self.experts,)) if self.experts else ("", ())
        yield self._matrix("ffn_gate", layer, self.width, self.hidden, *more, suffix=suffix)
        yield self._matrix("ffn_up", layer, self.width, self.hidden, *more, suffix=suffix)
        yield self._matrix("ffn_down", layer, self.hidden, self.width, *more, suffix=suffix)

    def _router(self, kind: Type = Type.F32) -> Part:
        return Part("ffn_gate_inp.weight", (self.width, self.experts), Router(), kind)
