"""What a stalled instruction waits for, in terms that hold for both vendors."""

MEMORY, SHARED, BARRIER, ARITHMETIC = "memory", "shared memory", "barriers", "arithmetic"
CONTROL, OTHER = "branches and instruction fetch", "other"
MUCH = 0.25
"""Of a kernel's cycles or samples, for one cause."""
ENOUGH_SAMPLES = 100
"""With fewer, a share may be off by over a tenth."""

# NVIDIA charges a wait to the instruction that needs the result, so only its reason tells. AMD gives no reason, and
# charges it to an instruction that does nothing but wait, or to the one whose unit is busy.
_REASONS = {
    MEMORY: ("long_sb", "lg", "drain"),
    SHARED: ("short_sb", "mio"),
    BARRIER: ("barrier", "membar"),
    ARITHMETIC: ("math", "wait", "gmma"),
    CONTROL: ("no_inst", "branch_resolving"),
}
_CLASSES = {
    MEMORY: ("wait for memory", "global memory", "scratch memory"),
    SHARED: ("wait for shared or scalar memory", "shared memory", "between lanes"),
    BARRIER: ("barrier",),
    ARITHMETIC: ("matrix", "conversion", "floating point", "integer", "scalar"),
    CONTROL: ("control",),
}


def cause(reason: str, instruction_class: str, unit: str) -> str:
    """`unit` is that of the cost: AMD's trace counts cycles."""
    known, told = (_CLASSES, instruction_class) if unit == "cycles" else (_REASONS, reason)
    return next((found for found, members in known.items() if told in members), OTHER)
