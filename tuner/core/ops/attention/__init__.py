"""Flash attention over the KV cache, at a range of depths."""

from tuner.core.ops.attention.problem import Attention

__all__ = ["Attention"]
