"""A base that runs only the models in hand. The search starts on it, while the rest is compiled."""

import dataclasses
import math
import re
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tuner.build import base
from tuner.build.base import Base, Recipe
from tuner.llamacpp.model.resolve import Model
from tuner.llamacpp.placement import Placement
from tuner.llamacpp.source import hooks, instances
from tuner.llamacpp.source.instances import Needs
from tuner.llamacpp.source.tree import Tree
from tuner.support import output, process, progress
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import Backend

_INSTANCE_STEP = re.compile(r"Building .*template-instances[/\\]([\w.-]+\.cu)\.o")


class Lacking(Exception):
    """A model has called what the base was built without. That is no config's fault, and no error for the user."""


def needs(model: Model, placed: Placement, tree: Tree) -> Needs:
    kinds = [tree.types_by_id.get(tensor.type_id) for tensor in model.tensors if len(tensor.shape) > 1]
    caches = {tree.types[name].enum for name in ("f16", placed.cache_k, placed.cache_v) if name in tree.types}
    layers = range(min(model.count("block_count"), len(model.tensors)))
    heads = {(model.count("attention.head_count", at), model.count("attention.head_count_kv", at)) for at in layers}
    sizes = {model.count(f"attention.key_length{variant}") for variant in ("", "_swa")}
    if not model.count("attention.key_length"):
        sizes |= {model.count("embedding_length") // count for count, _ in heads if count}
    # Without flash attention, the cache is a matmul's matrix.
    types = {kind.enum for kind in kinds if kind} | (set() if placed.flash_attention else caches)
    floats = not (placed.flash_attention and all(kind and kind.quantized for kind in kinds))
    # A recurrent layer has no keys, and a model that does not count them has some for each head.
    group = math.gcd(*(count // shared for count, shared in heads if shared))
    return Needs(types, caches, sizes - {0}, floats, group or 1)


@dataclass(frozen=True, kw_only=True)
class Lean(Base):
    recipe: Recipe
    backend: Backend
    to_come: Base

    @property
    def whole(self) -> Base:
        return self.to_come

    @contextmanager
    def completing(self) -> Iterator[None]:
        shares, pool = [0.0], process.Pool(1, yielding=True)

        def compile_the_rest() -> None:
            home = base.home_of(self.recipe, self.backend)
            with FileLock(home / "lock"):
                files = hooks.hooked_files(self.recipe.tree, [self.backend.name])
                base.configured(self.recipe, files, home).build(shares.append)

        try:
            rest = pool.submit(compile_the_rest)
            yield
            with progress.task("Building the rest of llama.cpp") as update:
                before = shown = shares[-1]
                while wait([rest], timeout=1).not_done:
                    # During a long step, the share is out of date, and would make the time left look longer.
                    if shares[-1] > shown:
                        update(((shown := shares[-1]) - before) / (1 - before))
                rest.result()
        finally:
            pool.call_off()


@contextmanager
def build(recipe: Recipe, backend: Backend, wanted: Sequence[Needs]) -> Iterator[Base]:
    """The whole base, if that has nothing left to compile that could wait."""
    files, home = hooks.hooked_files(recipe.tree, [backend.name]), base.home_of(recipe, backend)
    with output.scratch_folder(home) as scratch:
        with FileLock(home / "lock"):
            whole = base.configured(recipe, files, home)
            due = [step[1] for line in whole.planned() if (step := _INSTANCE_STEP.search(line))]
            changed = instances.without_the_unneeded(recipe.tree, due, wanted)
            few = dataclasses.replace(recipe, tools=[name for name in recipe.tools if name in backend.extra_tools])
            if not changed:
                whole.build_in_view()
            elif not _builds(few, files | changed, home):
                base.compile_tree(recipe, files, home)
                changed = {}
            found = base.described(recipe, backend, home)
            if changed:
                # The rest is built in the same place, and must not replace what a worker has loaded.
                binaries = shutil.copytree(found.bin, scratch / "bin", symlinks=True)
                found = Lean(binaries, found.lib, found.sdk, few.tools, recipe=recipe, backend=backend, to_come=found)
        yield found


def _builds(recipe: Recipe, files: dict[str, str], home: Path) -> bool:
    """A fork may tie its instances together in ways that stubs break."""
    try:
        base.compile_tree(recipe, files, home)
    except TunerError:
        progress.say("This llama.cpp cannot be built in parts, so all of it is built first.")
        return False
    return True
