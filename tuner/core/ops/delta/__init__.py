"""A gated delta net's step with one token for each sequence, from the cache of its states back into it."""

from tuner.core.ops.delta.problem import Delta

__all__ = ["Delta"]
