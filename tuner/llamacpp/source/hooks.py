"""Hooks: the lines placed in upstream's dispatch code, and the new files that they call."""

import re
from collections.abc import Collection
from pathlib import Path

from tuner.core.problem import ops
from tuner.llamacpp.source import applied
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, templates
from tuner.support.errors import InputError

FOLDER = applied.FOLDER
GPU_FOLDER = applied.GPU_FOLDER
SOURCES = applied.HOOK_SOURCES
GUARD = f"{FOLDER}/tuner-records.cmake"

_NO_RECORDS = "# No records. The table is a library of its own, which a run replaces.\nset(tuner_own_library ON)\n"
_FORWARDED_FUSION_FIELDS = (
    *("gate", "x_bias", "gate_bias", "x_scale", "gate_scale", "glu_op", "glu_limit"),
    *("shared_up", "shared_gate", "shared_dst"),
)
# The hook reads the precision from the matmul node instead.
_REDUNDANT_FUSION_FIELDS = ("prec_src1",)

# These reach deep into their backend. A llama.cpp that has changed there can still be tuned for the others.
_ONLY_IF_WANTED = ("vulkan",)


def unknown_fusion_fields(tree: Tree) -> list[str]:
    return [name for name in tree.fusion_fields if name not in _FORWARDED_FUSION_FIELDS + _REDUNDANT_FUSION_FIELDS]


def header_folders() -> list[Path]:
    """Those of the table and of the ops' C descriptions. In a hooked tree, their files are all in one."""
    return [paths.NATIVE / "table", *(op.native for op in ops())]


def _folders(backends: Collection[str]) -> list[str]:
    return [name for name in applied.ANCHORS_BY_FOLDER if name not in _ONLY_IF_WANTED or name in backends]


def edited(backends: Collection[str] = ()) -> list[str]:
    return [name for folder in _folders(backends) for name in applied.ANCHORS_BY_FOLDER[folder]]


def added_sources(backends: Collection[str] = ()) -> list[Path]:
    own = [path for name in _folders(backends) for path in (SOURCES / name).iterdir() if path.name != "anchors.yaml"]
    return sorted([*own, *(path for folder in header_folders() for path in folder.glob("tuner-*"))])


def hooked_files(tree: Tree, backends: Collection[str] = ()) -> dict[str, str]:
    """Every file that the hooks change or add, with an empty table. Writes nothing, so it is all or nothing."""
    files = {name: _hook(tree, name)[0] for name in edited(backends)}
    for source in added_sources(backends):
        folder = GPU_FOLDER if source.suffix == ".cu" else FOLDER
        files[f"{folder}/{source.name}"] = source.read_text("utf-8")
    files[f"{FOLDER}/tuner-upstream.h"] = templates.render(
        "tuner-upstream.h.j2",
        has_mmq=bool(tree.mmq_types),
        has_mmq_few=(tree.root / "ggml/src/ggml-cuda/mmq-few.cuh").exists(),
        has_compute_flag="GGML_TENSOR_FLAG_COMPUTE" in tree.read("ggml/include/ggml.h"),
        has_attention_hook="ggml_tuner_gpu_attention" in files.get(f"{GPU_FOLDER}/fattn.cu", ""),
        fields=[name for name in tree.fusion_fields if name in _FORWARDED_FUSION_FIELDS],
        unknown=unknown_fusion_fields(tree),
    )
    return files | {GUARD: _NO_RECORDS}


def inserted(tree: Tree, backends: Collection[str] = ()) -> dict[str, list[str]]:
    return {name: _hook(tree, name)[1] for name in edited(backends)}


def _hook(tree: Tree, name: str) -> tuple[str, list[str]]:
    text, added = tree.read(name), []
    if applied.has_hooks(text):
        raise InputError(
            f"{name} in this llama.cpp is already hooked, and not as `tuner apply` left it. Undo the edit to its "
            "hooks or, if they came from a patch, undo that with `git apply -R`."
        )
    newline = "\r\n" if "\r\n" in text else "\n"
    for hook in applied.ANCHORS[name]:
        lines = f"{hook['insert']}\n"
        if hook.get("place") == "end":
            at, lines = len(text), lines if text.endswith("\n") else f"\n{hook['insert']}"
        else:
            matches = list(re.finditer(hook["anchor"], text, re.MULTILINE))
            if not matches and hook.get("optional"):
                continue
            if len(matches) != 1:
                raise InputError(
                    f"This llama.cpp cannot be hooked: {name} has {len(matches)} places like `{hook['anchor']}`, not "
                    "one. Use another version of it, such as the default source."
                )
            at = matches[0].start() if hook.get("place") == "before" else text.index("\n", matches[0].end()) + 1
        text = text[:at] + lines.replace("\n", newline) + text[at:]
        added.append(lines)
    return text, added
