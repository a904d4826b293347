"""The matmuls that a model will dispatch, from its header alone."""

import dataclasses

from tuner.core.ops.matmul.shape import MOST_TOKENS_TOGETHER, OPERANDS, Shape
from tuner.core.outline import ModelOutline
from tuner.core.problem import LARGEST_DECODING_BATCH

# As in tuner-runs.h.
_MOST_TOKENS_WITH_RESIDUAL = 64
_ADDED_TO_THE_RESIDUAL = (".attn_output.weight", ".ffn_down.weight")
_SHARING_AN_INPUT = ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "ssm_alpha", "ssm_beta")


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

    alone: dict[str, Shape] = {}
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
        alone[name] = Shape(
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
    found: dict[Shape, list[str]] = {}
    for names, shape in (_folded(alone, model) if fused and batch <= MOST_TOKENS_TOGETHER else alone).items():
        found.setdefault(shape, []).append(names)
    return found


def _folded(alone: dict[str, Shape], model: ModelOutline) -> dict[str, Shape]:
    """With siblings together, and with their norm where no other small nodes lie next to that."""
    plain = not (model.architecture.startswith("gemma") or any(weights.experts for weights in model.weights))
    layers: dict[str, list[str]] = {}
    found = {}
    for name, shape in alone.items():
        layer, _, role = name.removesuffix(".weight").rpartition(".")
        if role in _SHARING_AN_INPUT:
            layers.setdefault(layer, []).append(name)
        else:
            normed = plain and shape.operands == ("gate",)
            found[name] = dataclasses.replace(shape, operands=("gate", "norm")) if normed else shape
    for layer, names in layers.items():
        names.sort(key=lambda name: (-alone[name].rows, alone[name].type))
        (kind, rows), *siblings = ((alone[name].type, alone[name].rows) for name in names)
        operands = ("norm",) if plain and f"{layer}.ssm_a" not in model.tensor_names else ()
        together = dataclasses.replace(
            alone[names[0]], type=kind, rows=rows, operands=operands, siblings=tuple(siblings)
        )
        found[",".join(names)] = together if together.folded else alone[names[0]]
    return found


def _added_at_once(name: str, model: ModelOutline) -> bool:
    """Whether its result goes straight into the residual. Gemma normalises it first."""
    return name.endswith(_ADDED_TO_THE_RESIDUAL) and not model.architecture.startswith(("gemma2", "gemma3", "gemma4"))


def _activation(architecture: str) -> str:
    return "GEGLU" if architecture.startswith("gemma") else "SWIGLU_OAI" if architecture == "gpt-oss" else "SWIGLU"
