"""One kernel for a run of small nodes, whose source is generated from the run's program."""

from tuner.targets.solvers.fused.solver import FUSED

__all__ = ["FUSED"]
