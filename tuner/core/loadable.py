"""A kernel that a backend has made ready for its worker."""

from typing import Protocol


class Loadable(Protocol):
    """It is sent to the worker, and may be a library, a shader module with its constants, or anything else."""

    @property
    def name(self) -> str: ...

    @property
    def further_checks(self) -> bool:
        """It computes on float16 activations, so it must show that it survives outliers."""

    def address(self) -> int:
        """In the worker: loads it, and gives the address of its `tuner_kernel`."""
