"""The units that NVIDIA's tools print, in nanoseconds, bytes and fractions."""

_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_SECONDS = {"n": 1, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}

FACTORS: dict[str, float] = {
    **{prefix + name: factor for prefix, factor in _PREFIXES.items() for name in ("b", "byte", "byte/block")},
    **{prefix + name: factor for prefix, factor in _SECONDS.items() for name in ("s", "sec", "second")},
    "%": 0.01,
    "register/thread": 1,
    "sm": 1,
}
