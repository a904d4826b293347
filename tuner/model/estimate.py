"""The problems that a model will dispatch, from a model's header alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.model.header import Tensor
from tuner.model.resolve import Model
from tuner.problem import LARGEST_DECODING_BATCH, OPERANDS, Problem
from tuner.source.tree import Tree

_UNQUANTIZED = ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64")
_LARGEST_FUSED_EXPERT_BATCH = 8
_ADDED_TO_THE_RESIDUAL = (".attn_output.weight", ".ffn_down.weight")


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


def matrices(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that may be a matmul's weights. The embedding is one only where it is the output matrix too."""
    tied = all(tensor.name != "output.weight" for tensor in tensors)
    return [
        tensor
        for tensor in tensors
        if len(tensor.shape) > 1 and not tensor.name.endswith(".bias") and (tied or tensor.name != "token_embd.weight")
    ]


def type_fault(tensor: Tensor, tree: Tree) -> str | None:
    if tensor.type_id not in tree.type_names:
        return f"this llama.cpp does not know its type, number {tensor.type_id}"
    return f"{name} is not a quantized type" if (name := tree.type_names[tensor.type_id]) in _UNQUANTIZED else None


def no_solver(problem: Problem) -> str:
    return f"no solver serves {problem.type} here"


def gate_of(up: str) -> str:
    return up.replace("ffn_up", "ffn_gate")


def problems(model: Model, tree: Tree, batch: int, fused: bool) -> tuple[dict[Problem, list[str]], list[Skipped]]:
    """Each problem with the tensors that it multiplies, one per call."""
    by_name = {tensor.name: tensor for tensor in model.tensors}
    usable, skipped = {}, []
    for tensor in matrices(model.tensors):
        if fault := type_fault(tensor, tree):
            skipped.append(Skipped(tensor.name, fault))
        else:
            usable[tensor.name] = tensor

    # A large batch's gate is fused only where that fills the device, which a header cannot tell.
    def fuses(tensor: Tensor) -> bool:
        return fused and batch <= (_LARGEST_FUSED_EXPERT_BATCH if len(tensor.shape) > 2 else 1)

    gates = {
        name: gate.name
        for name, up in usable.items()
        if fuses(up) and "ffn_up" in name and (gate := usable.get(gate_of(name)))
        if (gate.shape, gate.type_id) == (up.shape, up.type_id)
    }

    found: dict[Problem, list[str]] = {}
    for name, tensor in usable.items():
        if name in gates.values() or (
            name in ("output.weight", "token_embd.weight") and batch > LARGEST_DECODING_BATCH
        ):
            continue
        type_name = tree.type_names[tensor.type_id]
        present = {"gate": name in gates}
        for prefix, matrix in (("", name), ("gate_", gates.get(name))):
            stem = matrix.removesuffix(".weight") if matrix else ""
            present[f"{prefix}bias"] = f"{stem}.bias" in by_name
            present[f"{prefix}scale"] = f"{stem}.scale" in by_name and type_name == "nvfp4"
        present["bias"] |= name.endswith(_ADDED_TO_THE_RESIDUAL)
        k, rows, experts, *_ = (*tensor.shape, 1)
        present = {operand: there and fuses(tensor) for operand, there in present.items()}
        present["expert_inputs"] = experts > 1 and "ffn_down" in name
        used = model.metadata.get(f"{model.architecture}.expert_used_count")
        problem = Problem(
            type_name,
            rows,
            k,
            op="mul_mat_id" if experts > 1 else "mul_mat",
            batch_min=batch,
            batch_max=batch,
            experts=experts if experts > 1 else 0,
            experts_used=used if experts > 1 and isinstance(used, int) else 0,
            glu=_activation(model.architecture) if name in gates else "none",
            operands=tuple(operand for operand in OPERANDS if present.get(operand)),
        )
        found.setdefault(problem, []).append(name)
    return found, skipped


def _activation(architecture: str) -> str:
    return "GEGLU" if architecture.startswith("gemma") else "SWIGLU_OAI" if architecture == "gpt-oss" else "SWIGLU"
