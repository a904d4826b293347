"""Llama, and Qwen3's mixtures, which differ from it only in their experts and two norms."""

from collections.abc import Iterator

from tuner.llamacpp.model.standins.parts import Part, norm
from tuner.llamacpp.model.standins.standin import StandIn


class Llama(StandIn):
    @property
    def architecture(self) -> str:
        return "qwen3moe" if self.experts else "llama"

    def _layer(self, layer: int) -> Iterator[Part]:
        yield norm("attn_norm", self.width)
        yield norm("ffn_norm", self.width)
        if self.experts:
            yield norm("attn_q_norm", self.head_size)
            yield norm("attn_k_norm", self.head_size)
            yield self._router()
        yield from self._attention(layer)
        yield from self._feed_forward(layer)
