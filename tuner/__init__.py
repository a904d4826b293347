"""An autotuner for llama.cpp's kernels.

The public interface is the command line, its JSON, and `tuner.api`. Every other module is internal.
"""

__all__ = ["api"]
