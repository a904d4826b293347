"""For backends whose kernels are C++: candidates become shared libraries, and records become sources of the table."""

import re
import shutil
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from profiler.resources import Resources
from tuner.core.problem import Problem
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import output, paths, process, templates
from tuner.support.errors import NotCompiled, TunerError
from tuner.targets.backends.compiler import LIBRARY_SUFFIX, Compiler
from tuner.targets.backends.interface import Backend, Made, TargetKernels
from tuner.targets.backends.shared_kernel import SharedKernel
from tuner.targets.solvers.read import READ_KERNEL
from tuner.targets.solvers.solver import KERNELS, Kernel

# Each slice of the table parses upstream's headers again.
_LEAST_PER_SLICE = 3


@dataclass(frozen=True)
class _Twin(Kernel):
    """The same config for another backend or warp size is other code, and needs its own name in one tree."""

    suffix: str

    @cached_property
    def symbol(self) -> str:
        return Kernel(self.solver, self.type, self.traits, self.config).symbol + self.suffix


def upstream_includes(tree: Tree) -> list[Path]:
    return [tree.root / folder for folder in ("ggml/include", "ggml/src", "ggml/src/ggml-cuda")]


def unit(
    tree: Tree,
    warp_size: int,
    kernels: Iterable[Kernel],
    entries: Sequence[tuple[Target, Problem, Kernel]] = (),
    suffix: str = "",
) -> str:
    """A unit that exports its kernels or, with `entries`, adds those to the table as it loads."""
    defined = [(kernel, kernel.solver.render(kernel, tree, warp_size)) for kernel in kernels]
    headers = dict.fromkeys(kernel.solver.header.name for kernel, _ in defined)
    shared = "".join(dict.fromkeys(kernel.solver.preamble(kernel) for kernel, _ in defined))
    return templates.render("unit.j2", headers=headers, shared=shared, kernels=defined, entries=entries, suffix=suffix)


class LibraryBackend(Backend):
    entries_file: str
    """The generated file in the hooked tree that holds this backend's records."""
    read_kernel = READ_KERNEL

    @abstractmethod
    def resources(self, compiler_output: str) -> dict[str, Resources]:
        """By mangled kernel name."""

    def kernel_maker(self, tree: Tree, compiler: Compiler, warp_size: int) -> "LibraryMaker":
        return LibraryMaker(self, tree, compiler, warp_size)

    def table_files(self, tree: Tree, parts: Sequence[TargetKernels], suffix: str) -> dict[str, str]:
        warp_size = parts[0].warp_size
        entries = [
            (part.target, problem, _Twin(kernel.solver, kernel.type, kernel.traits, kernel.config, suffix))
            for part in parts
            # Ranges can overlap, and the table takes the first that fits: the one that was tuned nearest.
            for problem, kernel in sorted(part.kernels.items(), key=lambda item: (item[0].sizes[-1], item[0]))
        ]

        def unless_left_out(text: str) -> str:
            return f"#ifndef TUNER_WITHOUT_{self.name.upper()}\n{text}#endif\n"

        distinct = dict.fromkeys(kernel for _, _, kernel in entries)
        shared = unit(tree, warp_size, [kernel for kernel in distinct if not kernel.solver.own_unit], entries, suffix)
        found = {f"{hooks.FOLDER}/{self.entries_file}": unless_left_out(shared)}
        for kernel in distinct:
            if kernel.solver.own_unit:
                found[f"{hooks.FOLDER}/{kernel.symbol}.cuh"] = unit(tree, warp_size, [kernel])
                include = f'#include "../ggml-tuner/{kernel.symbol}.cuh"\n'
                found[f"{hooks.GPU_FOLDER}/{kernel.symbol}.cu"] = unless_left_out(include)
        return found


@dataclass(frozen=True)
class LibraryMaker:
    backend: LibraryBackend
    tree: Tree
    compiler: Compiler
    warp_size: int

    suffix = LIBRARY_SUFFIX

    @property
    def includes(self) -> list[Path]:
        ours = dict.fromkeys([*(solver.header.parent for solver in self.backend.solvers), KERNELS])
        return [*ours, *hooks.header_folders(), *upstream_includes(self.tree)]

    @property
    def settings(self) -> Sequence[object]:
        headers = sorted(path for folder in upstream_includes(self.tree) for path in folder.glob("*.*h"))
        return self.compiler.version, self.compiler.flags, self.warp_size, templates.FOLDER / "unit.j2", *headers

    def source(self, kernels: Iterable[Kernel]) -> str:
        return unit(self.tree, self.warp_size, kernels)

    def make(self, kernels: Sequence[Kernel], artifact: Path) -> Made:
        source = artifact.with_name(f"unit{self.compiler.source_suffix}")
        try:
            source.write_text(self.source(kernels), "utf-8")
        except NotCompiled as error:
            return Made(process.Finished(False, str(error)), {})
        finished = self.compiler.shared_library([source], artifact, self.includes)
        reported = self.backend.resources(finished.output) if finished.ok else {}
        return Made(finished, {kernel: kernel.solver.resources(kernel, reported) for kernel in kernels})

    def loadable(self, kernel: Kernel, artifact: Path) -> SharedKernel:
        return SharedKernel(kernel.name, artifact, kernel.symbol, kernel.solver.further_checks)

    def build_in(self, files: Mapping[str, str], binaries: Path, scratch: Path) -> None:
        """Only the table library is replaced."""
        library = next(binaries.glob(f"*ggml-tuner{LIBRARY_SUFFIX}"))
        made = paths.cache("kernels", paths.digest(*self.settings, self.compiler.link_flags, files)) / library.name
        if not made.exists():
            self.compile_table(files, scratch / library.name)
            with output.whole(made) as draft:
                shutil.copy(scratch / library.name, draft)
        library.unlink()
        shutil.copy(made, library)

    def compile_table(self, files: Mapping[str, str], library: Path) -> None:
        units = []
        for name, text in files.items():
            path = library.parent / name
            if path.match("tuner_*.cu"):
                # Compilers go by the suffix, where CMake would tell them the language.
                path = path.with_suffix(self.compiler.source_suffix)
                units.append(path)
            if name not in hooks.edited():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        # The table's own file includes the CPU's entries, which are for the host's compiler. In a llama.cpp tree, their
        # hooks include the others.
        entries = [name for name in files if re.search(r"/tuner-entries-(?!cpu)", name)]
        table = library.parent / hooks.FOLDER / "tuner-table.cpp"
        kernels = sum(files[name].count("% TUNER_SLICES") for name in entries)
        slices = min(process.usable_cores(), kernels // _LEAST_PER_SLICE + 1) if entries else 0
        for at in range(slices):
            units.append(table.with_name(f"entries{at}{self.compiler.source_suffix}"))
            includes = "".join(f'#include "{Path(name).name}"\n' for name in entries)
            units[-1].write_text(f"#define TUNER_SLICES {slices}\n#define TUNER_SLICE {at}\n{includes}")
        result = self.compiler.shared_library_in_parallel([*units, table], library, upstream_includes(self.tree))
        if not result.ok:
            raise TunerError(f"The table of accepted kernels does not compile:\n{result.complaint()}")
