"""Gemma 4 with experts: five layers of sliding attention to one of full, and a dense block beside the experts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tuner.llamacpp.model.standins.parts import Fixed, Part, norm
from tuner.llamacpp.model.standins.standin import Settings, StandIn

_FULL_INTERVAL = 6
# What a layer adds passes a norm last, so the norm's weights keep it small, whatever the matrices' scale.
_POST_NORM_GAIN = 0.1
_UNROTATED = 1e30


@dataclass(frozen=True, kw_only=True)
class Gemma4(StandIn):
    """`head_size` and `kv_heads` are those of the sliding layers."""

    tied: bool = True
    head_size: int = 256
    full_head_size: int = 512
    full_kv_heads: int
    dense_hidden: int
    window: int

    @property
    def architecture(self) -> str:
        return "gemma4"

    @property
    def _sliding(self) -> tuple[bool, ...]:
        return tuple((layer + 1) % _FULL_INTERVAL != 0 for layer in range(self.layers))

    def _own_settings(self) -> Settings:
        sized = "attention.key_length", "attention.value_length", "rope.dimension_count"
        return {
            **dict.fromkeys(sized, self.full_head_size),
            **{f"{key}_swa": self.head_size for key in sized},
            "attention.head_count_kv": tuple(self.kv_heads if s else self.full_kv_heads for s in self._sliding),
            "attention.layer_norm_rms_epsilon": 1e-6,
            "attention.sliding_window": self.window,
            "attention.sliding_window_pattern": self._sliding,
            "embedding_length_per_layer_input": 0,
            "feed_forward_length": self.dense_hidden,
            "final_logit_softcapping": 30.0,
            "rope.freq_base": 1e6,
            "rope.freq_base_swa": 1e4,
        }

    def parts(self) -> Iterator[Part]:
        # Full attention rotates a quarter of a head: the other frequencies are divided away.
        pairs = self.full_head_size // 2
        divisors = tuple(1.0 if pair < pairs // 4 else _UNROTATED for pair in range(pairs))
        yield Part("rope_freqs.weight", (pairs,), Fixed(divisors))
        yield from super().parts()

    def _layer(self, layer: int) -> Iterator[Part]:
        for name in ("attn_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            yield norm(name, self.width)
        yield norm("post_attention_norm", self.width, _POST_NORM_GAIN)
        yield norm("post_ffw_norm", self.width, _POST_NORM_GAIN)
        yield Part("layer_output_scale.weight", (1,), Fixed())
        yield from self._sliding_or_full_attention(layer)
        yield self._matrix("ffn_gate", layer, self.width, self.dense_hidden)
        yield self._matrix("ffn_up", layer, self.width, self.dense_hidden)
        yield self._matrix("ffn_down", layer, self.dense_hidden, self.width)
        yield self._router()
        # The router's input is divided by this first.
        yield Part("ffn_gate_inp.scale", (self.width,), Fixed(math.sqrt(self.width)))
        yield self._matrix("ffn_gate_up", layer, self.width, 2 * self.hidden, self.experts, suffix="_exps")
        yield self._matrix("ffn_down", layer, self.hidden, self.width, self.experts, suffix="_exps")
        yield Part("ffn_down_exps.scale", (self.experts,), Fixed())

    def _sliding_or_full_attention(self, layer: int) -> Iterator[Part]:
        sliding = self._sliding
        size, kv_heads = (
            (self.head_size, self.kv_heads) if sliding[layer] else (self.full_head_size, self.full_kv_heads)
        )
        # Gemma 4 leaves it to these norms to scale the scores.
        yield norm("attn_q_norm", size, size**-0.25)
        yield norm("attn_k_norm", size, size**-0.25)
        yield self._matrix("attn_q", layer, self.width, size * self.heads)
        yield self._matrix("attn_k", layer, self.width, size * kv_heads)
        # In full attention the keys are the values too.
        if sliding[layer]:
            yield self._matrix("attn_v", sum(sliding[:layer]), self.width, size * kv_heads, among=sum(sliding))
        yield self._matrix("attn_output", layer, size * self.heads, self.width)
