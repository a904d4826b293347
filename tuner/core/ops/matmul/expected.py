"""The matmuls that a model will dispatch, from its header alone."""

from tuner.core.ops.matmul.shape import OPERANDS, Shape
from tuner.core.outline import ModelOutline
from tuner.core.problem import LARGEST_DECODING_BATCH

# As in tuner-runs.h.
_MOST_TOKENS_WITH_RESIDUAL = 64
_ADDED_TO_THE_RESIDUAL = (".attn_output.weight", ".ffn_down.weight")


def gate_of(up: str) -> str:
    return up.replace("ffn_up", "ffn_gate")


def shapes_of(model: ModelOutline, batch: int, fused: bool) -> dict[Shape, list[str]]:
    """Each with the tensors that it multiplies, one per call."""
    matrices = {weights.name: weights for weights in model.weights}

    gates = {
        name: gate.name
        for name, up in matrices.items()
        if fused and "ffn_up" in name and (gate := matrices.get(gate_of(name)))
        if batch == 1 or up.experts or f"{name.removesuffix('.weight')}.bias" not in model.tensor_names
        if (gate.shape, gate.type) == (up.shape, up.type)
    }

    found: dict[Shape, list[str]] = {}
    for name, weights in matrices.items():
        if name in gates.values() or (weights.gives_logits and batch > LARGEST_DECODING_BATCH):
            continue
        present = {"gate": name in gates}
        for prefix, matrix in (("", name), ("gate_", gates.get(name))):
            stem = matrix.removesuffix(".weight") if matrix else ""
            present[f"{prefix}bias"] = f"{stem}.bias" in model.tensor_names
            present[f"{prefix}scale"] = f"{stem}.scale" in model.tensor_names and weights.type == "nvfp4"
        k, rows, *_ = weights.shape
        if not weights.experts:
            # A bias is repeated for a batch's tokens, and only what has a value for each is fused.
            present = {operand: there and (batch == 1 or operand == "gate") for operand, there in present.items()}
            present["bias"] |= _added_at_once(name, model) and batch <= _MOST_TOKENS_WITH_RESIDUAL
        present = {operand: there and fused for operand, there in present.items()}
        present["expert_inputs"] = weights.experts > 0 and "ffn_down" in name
        shape = Shape(
            weights.type,
            rows,
            k,
            op="mul_mat_id" if weights.experts else "mul_mat",
            batch_min=batch,
            batch_max=batch,
            experts=weights.experts,
            experts_used=weights.experts_used,
            glu=_activation(model.architecture) if name in gates else "none",
            operands=tuple(operand for operand in OPERANDS if present.get(operand)),
        )
        found.setdefault(shape, []).append(name)
    return found


def _added_at_once(name: str, model: ModelOutline) -> bool:
    """Whether its result goes straight into the residual. Gemma normalises it first."""
    return name.endswith(_ADDED_TO_THE_RESIDUAL) and not model.architecture.startswith(("gemma2", "gemma3", "gemma4"))


def _activation(architecture: str) -> str:
    return "GEGLU" if architecture.startswith("gemma") else "SWIGLU_OAI" if architecture == "gpt-oss" else "SWIGLU"
