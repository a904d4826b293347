"""Qwen3.5 and 3.6: three layers of gated delta net to one of gated attention."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gguf import GGMLQuantizationType as Type

from tuner.llamacpp.model.standins.parts import Fixed, Noise, Part, norm
from tuner.llamacpp.model.standins.standin import Settings, StandIn

_ATTENTION_INTERVAL = 4
_CONVOLUTION = 4
_STATE = 128


@dataclass(frozen=True, kw_only=True)
class Qwen35(StandIn):
    head_size: int = 256
    delta_key_heads: int = 16
    delta_value_heads: int = 32
    drafts: int = 0
    """How many of `layers` are draft heads."""

    @property
    def architecture(self) -> str:
        return "qwen35moe" if self.experts else "qwen35"

    def _own_settings(self) -> Settings:
        settings: Settings = {
            "attention.layer_norm_rms_epsilon": 1e-6,
            "full_attention_interval": _ATTENTION_INTERVAL,
            "rope.dimension_count": 64,
            "rope.dimension_sections": (11, 11, 10, 0),
            "rope.freq_base": 1e7,
            "ssm.conv_kernel": _CONVOLUTION,
            "ssm.state_size": _STATE,
            "ssm.group_count": self.delta_key_heads,
            "ssm.time_step_rank": self.delta_value_heads,
            "ssm.inner_size": _STATE * self.delta_value_heads,
        }
        if self.experts:
            settings["expert_shared_feed_forward_length"] = self.hidden
        if self.drafts:
            settings["nextn_predict_layers"] = self.drafts
        return settings

    def _layer(self, layer: int) -> Iterator[Part]:
        drafting = layer >= self.layers - self.drafts
        yield norm("attn_norm", self.width)
        yield norm("post_attention_norm", self.width)
        if drafting or (layer + 1) % _ATTENTION_INTERVAL == 0:
            yield norm("attn_q_norm", self.head_size)
            yield norm("attn_k_norm", self.head_size)
            yield from self._attention(layer, gated=True)
        else:
            yield from self._delta_net(layer)
        yield from self._feed_forward(layer)
        if self.experts:
            # The published files have a draft head's routers in BF16.
            routing = Type.BF16 if drafting else Type.F32
            yield self._router(routing)
            yield from self._shared_expert(layer, routing)
        if drafting:
            yield self._matrix("nextn.eh_proj", layer, 2 * self.width, self.width)
            yield from (norm(f"nextn.{name}", self.width) for name in ("enorm", "hnorm", "shared_head_norm"))

    def _delta_net(self, layer: int) -> Iterator[Part]:
        heads = self.delta_value_heads
        values = _STATE * heads
        channels = 2 * _STATE * self.delta_key_heads + values
        yield self._matrix("attn_qkv", layer, self.width, channels)
        yield self._matrix("attn_gate", layer, self.width, values)
        yield self._matrix("ssm_alpha", layer, self.width, heads)
        yield self._matrix("ssm_beta", layer, self.width, heads)
        yield Part("ssm_conv1d.weight", (_CONVOLUTION, channels), Noise(1 / math.sqrt(_CONVOLUTION)))
        # Only negative rates make the state decay. With these, heads remember from one token to about a hundred.
        yield Part("ssm_a", (heads,), Fixed(tuple(-(0.01 ** (head / heads)) for head in range(heads))))
        yield Part("ssm_dt.bias", (heads,), Fixed(0.0))
        yield norm("ssm_norm", _STATE)
        yield self._matrix("ssm_out", layer, values, self.width)

    def _shared_expert(self, layer: int, routing: Type) -> Iterator[Part]:
        yield Part("ffn_gate_inp_shexp.weight", (self.width,), Noise(1 / math.sqrt(self.width)), routing)
        yield self._matrix("ffn_gate_shexp", layer, self.width, self.hidden)
        yield self._matrix("ffn_up_shexp", layer, self.width, self.hidden)
        yield self._matrix("ffn_down_shexp", layer, self.hidden, self.width)
