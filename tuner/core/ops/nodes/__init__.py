"""Runs of small nodes between a model's matmuls: norms, RoPE, writes to the cache, gates and sums."""

from tuner.core.ops.nodes.problem import Nodes

__all__ = ["Nodes"]
