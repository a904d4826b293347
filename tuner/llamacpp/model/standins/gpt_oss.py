"""gpt-oss: a bias after each matrix of a layer, attention sinks, and a sliding window in every other layer."""

from collections.abc import Iterator
from dataclasses import dataclass

from tuner.llamacpp.model.standins.parts import Noise, Part, norm
from tuner.llamacpp.model.standins.standin import Settings, StandIn

# All tokens get the same bias, so large ones would make them alike, and send them to the same experts.
_BIAS = Noise(0.02)


@dataclass(frozen=True, kw_only=True)
class GptOss(StandIn):
    head_size: int = 64
    window: int

    @property
    def architecture(self) -> str:
        return "gpt-oss"

    def _own_settings(self) -> Settings:
        return {
            "attention.sliding_window": self.window,
            "rope.freq_base": 1.5e5,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
        }

    def _layer(self, layer: int) -> Iterator[Part]:
        yield norm("attn_norm", self.width)
        yield norm("post_attention_norm", self.width)
        yield Part("attn_sinks.weight", (self.heads,), Noise(1.0))
        for matrix in (*self._attention(layer), self._router(), *self._feed_forward(layer)):
            yield matrix
            yield Part(matrix.name.replace(".weight", ".bias"), matrix.shape[1:], _BIAS)
