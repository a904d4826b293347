"""The part of some C++ sources that one kernel can run, for one vendor and weight type.

Code is left out only where it is certain not to run. Whatever is not understood stays in.
"""
