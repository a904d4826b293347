"""The problems that a model will dispatch, from a model's header alone."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from tuner.core.ops.attention.shape import DEPTH_STEP
from tuner.core.outline import Heads, ModelOutline, Weights
from tuner.core.problem import Problem, ops
from tuner.llamacpp.model import uses
from tuner.llamacpp.model.resolve import Model
from tuner.llamacpp.model.uses import Use
from tuner.llamacpp.placement import Placement
from tuner.llamacpp.source.tree import Tree

_LARGEST_FLOAT_BYTES = 2
_ON_THE_CPU = "the flags keep it on the CPU, from where only a prompt's batches go to the GPU"


@dataclass(frozen=True)
class Skipped:
    tensor: str
    reason: str


def summary(skipped: Sequence[Skipped]) -> str:
    counts = Counter(item.reason for item in skipped)
    first = {item.reason: item.tensor for item in reversed(skipped)}
    return " ".join(
        f"Skipped {first[reason]}{f' and {count - 1} more' if count > 1 else ''}: {reason.rstrip('.')}."
        for reason, count in counts.items()
    )


def obstacle(use: Use, tree: Tree) -> str | None:
    """Why the matrix cannot be tuned, as far as the header tells."""
    if not (kind := tree.types_by_id.get(use.tensor.type_id)):
        return f"this llama.cpp does not know its type, number {use.tensor.type_id}"
    if use.idle:
        return use.idle
    if not kind.block:
        return f"the source of this llama.cpp does not give the size of {kind.name}"
    if not kind.quantized and kind.block.bytes > _LARGEST_FLOAT_BYTES:
        return f"{kind.name} is neither quantized nor a float of 16 bits or fewer"
    return "it is multiplied head by head, which no solver does" if use.stacked else None


def no_solver(problem: Problem) -> str:
    return f"no solver serves {problem.type} here"


def problems(
    model: Model, tree: Tree, batch: int, fused: bool, on_cpu: Container[str] = (), placed: Placement | None = None
) -> tuple[dict[Problem, list[str]], list[Skipped]]:
    """Each problem with the tensor of every call. Without the user's flags, attention is left out."""
    uses.check(model, tree)
    weights, skipped = [], []
    for use in uses.of(model, tree):
        if reason := obstacle(use, tree) or (_ON_THE_CPU if use.tensor.name in on_cpu else None):
            skipped.append(Skipped(use.tensor.name, reason))
        else:
            tensor, routing = use.tensor, (use.experts, use.experts_used)
            weights.append(
                Weights(tensor.name, tree.type_names[tensor.type_id], tensor.shape, *routing, use.gives_logits)
            )
    names = {tensor.name for tensor in model.tensors}
    attention = (_heads(model, weights, names, placed), placed.sequences(batch) or 1) if placed else ((), 1)
    outline = ModelOutline(model.architecture, names, weights, *attention)
    return {problem: names for op in ops() for problem, names in op.expected(outline, batch, fused).items()}, skipped


def window_caches(model: Model, placed: Placement) -> dict[str, int]:
    """The cells of those layers' caches that the header lists as sliding, by the name of their keys."""
    sliding = model.metadata.get(f"{model.architecture}.attention.sliding_window_pattern")
    window = model.count("attention.sliding_window")
    if placed.full_windows or not (window and isinstance(sliding, tuple)):
        return {}
    cells = window * (placed.slots if placed.shared_cache else 1) + placed.largest_batch
    return {_keys(layer): -(-cells // DEPTH_STEP) * DEPTH_STEP for layer, slides in enumerate(sliding) if slides}


def _keys(layer: int) -> str:
    return f"cache_k_l{layer}"


def _heads(model: Model, weights: Sequence[Weights], names: Container[str], placed: Placement) -> list[Heads]:
    found = []
    for output in weights if placed.flash_attention and placed.offload_cache else ():
        layer = re.fullmatch(r"blk\.(\d{1,9})\.attn_output\.weight", output.name)
        if layer and (count := model.count("attention.head_count", int(layer[1]))):
            sizes = output.shape[0] // count, count, model.count("attention.head_count_kv", int(layer[1])) or count
            sinks = f"blk.{layer[1]}.attn_sinks.weight" in names
            found.append(Heads(_keys(int(layer[1])), placed.cache_k, placed.cache_v, *sizes, sinks))
    return found
