"""An autotuner for llama.cpp's quantized matmul kernels.

The public interface is the command line and its JSON. Every module here is internal.
"""

__all__: list[str] = []
