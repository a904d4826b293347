"""Whether a step of the model reads a prompt or generates, from what goes in and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass

SETUP, PROMPT, GENERATION, UNKNOWN = PHASES = ("setup", "prompt", "generation", "unknown")
# llama.cpp's LLAMA_MAX_SEQ.
_MOST_SEQUENCES = 256


@dataclass
class Step:
    tokens: int | None
    outputs: int | None = None
    """The tokens that get logits. None if the step's end is not in the trace."""
    layers: int = 0


def of(steps: Sequence[Step]) -> list[str]:
    """`steps` are in the order in which they ran."""
    phases = _with_drafts(steps, [_alone(step) for step in steps])
    # The end of a step may be on another device, or after the trace's end.
    seen: dict[int | None, set[str]] = {}
    for step, phase in zip(steps, phases, strict=True):
        if phase != UNKNOWN:
            seen.setdefault(step.tokens, set()).add(phase)
    alike = {tokens: found.pop() for tokens, found in seen.items() if len(found) == 1}
    return [
        alike.get(step.tokens, phase) if step.outputs is None else phase
        for step, phase in zip(steps, phases, strict=True)
    ]


def _alone(step: Step) -> str:
    """Generation needs logits for every token, be it one for each slot or a draft to check. A prompt does not."""
    if not step.tokens:
        return UNKNOWN
    few = step.tokens <= _MOST_SEQUENCES
    if step.tokens == 1 or step.outputs == step.tokens:
        return GENERATION if few else UNKNOWN
    return UNKNOWN if few and step.outputs is None else PROMPT


def _with_drafts(steps: Sequence[Step], phases: list[str]) -> list[str]:
    """Between the steps of generation, a draft model catches up on the accepted tokens, as if they were a prompt."""
    served = None
    for number, step in enumerate(steps):
        if phases[number] == GENERATION:
            served = step if not served or step.layers >= served.layers else served
        elif served and step.tokens and step.layers < served.layers and step.tokens <= 2 * (served.tokens or 0):
            phases[number] = GENERATION
        else:
            served = None
    return phases
