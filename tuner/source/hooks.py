"""Hooks: the lines placed in upstream's dispatch code, and the new files that they call."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

import yaml

from tuner import paths, templates
from tuner.errors import InputError
from tuner.source.tree import Tree

FOLDER = "ggml/src/ggml-tuner"
# The GPU backends compile every .cu in their folder, with their own flags.
GPU_FOLDER = "ggml/src/ggml-cuda"
ENTRIES = ("tuner-entries-cpu.h", "tuner-entries-gpu.cuh")

_FORWARDED_FUSION_FIELDS = (
    *("gate", "x_bias", "gate_bias", "x_scale", "gate_scale", "glu_op", "glu_limit"),
    *("shared_up", "shared_gate", "shared_dst"),
)
# The hook reads the precision from the matmul node instead.
_REDUNDANT_FUSION_FIELDS = ("prec_src1",)

_ANCHORS: dict[str, list[dict[str, Any]]] = yaml.safe_load((paths.PATCHES / "anchors.yaml").read_bytes())
EDITED = tuple(_ANCHORS)


def unknown_fusion_fields(tree: Tree) -> list[str]:
    return [name for name in tree.fusion_fields if name not in _FORWARDED_FUSION_FIELDS + _REDUNDANT_FUSION_FIELDS]


def hooked_files(tree: Tree) -> dict[str, str]:
    """Every file that the hooks change or add, with an empty table. Writes nothing, so it is all or nothing."""
    files = {name: _hook(name, tree.read(name), hooks) for name, hooks in _ANCHORS.items()}
    for source in [*(paths.PATCHES / "hooks").iterdir(), *(paths.NATIVE / "table").iterdir()]:
        folder = GPU_FOLDER if source.suffix == ".cu" else FOLDER
        files[f"{folder}/{source.name}"] = source.read_text("utf-8")
    files[f"{FOLDER}/tuner-upstream.h"] = templates.render(
        "tuner-upstream.h.j2",
        has_mmq=bool(tree.mmq_types),
        has_mmq_few=(tree.root / "ggml/src/ggml-cuda/mmq-few.cuh").exists(),
        fields=[name for name in tree.fusion_fields if name in _FORWARDED_FUSION_FIELDS],
        unknown=unknown_fusion_fields(tree),
    )
    return files | {f"{FOLDER}/{name}": "// No records.\n" for name in ENTRIES}


def _hook(name: str, text: str, hooks: list[dict[str, Any]]) -> str:
    if "ggml-tuner" in text:
        raise InputError(f"{name} in this llama.cpp is already hooked. Undo the patch with `git apply -R` first.")
    newline = "\r\n" if "\r\n" in text else "\n"
    for hook in hooks:
        if hook.get("place") == "end":
            text += "" if text.endswith("\n") else newline
            at = len(text)
        else:
            matches = list(re.finditer(hook["anchor"], text, re.MULTILINE))
            if not matches and hook.get("optional"):
                continue
            if len(matches) != 1:
                raise InputError(
                    f"This llama.cpp cannot be hooked: {name} has {len(matches)} places like `{hook['anchor']}`, not "
                    "one. Leave out --llama-cpp to tune the default source."
                )
            at = matches[0].start() if hook.get("place") == "before" else text.index("\n", matches[0].end()) + 1
        text = text[:at] + f"{hook['insert']}\n".replace("\n", newline) + text[at:]
    return text


def as_patch(tree: Tree, files: Mapping[str, str]) -> bytes:
    """The files as a patch for `git apply` at the root of the tree."""
    lines = []
    for name, text in sorted(files.items()):
        before = tree.read(name) if name in EDITED else ""
        lines.append(f"diff --git a/{name} b/{name}\n" + ("" if before else "new file mode 100644\n"))
        for line in difflib.unified_diff(
            _lines(before), _lines(text), f"a/{name}" if before else "/dev/null", f"b/{name}"
        ):
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines).encode("utf-8", "surrogateescape")


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)
