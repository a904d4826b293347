"""The base: a hooked llama.cpp with an empty table, built once and then kept up to date."""

import filecmp
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

import cmake
from filelock import FileLock

from tuner.build import dependencies
from tuner.build.effort import Effort
from tuner.llamacpp.source import applied, architectures, arguments, hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, process, progress
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import Backend, Toolchain
from tuner.targets.backends.registry import BACKENDS

TOOLS = ("llama-server", "llama-cli", "llama-bench", "llama-fit-params")

# Enough of the unhooked tree to compile candidates and the harness, read its types and flags, and write the patch.
_SDK = (
    *("include/*.h", "ggml/include/*.h", "ggml/src/*.h", "ggml/src/ggml.c"),
    *("ggml/src/ggml-cuda/*.cuh", "ggml/src/ggml-cuda/vendors/*.h", *hooks.edited()),
    *architectures.FILES,
    arguments.FILE,
)
# Without GGML_NATIVE, llama.cpp may leave these off, which costs the layers on the CPU most of their speed.
X86_FEATURES = ("AVX", "AVX2", "FMA", "F16C")
_OBJECTS_PER_COMMAND = 100


@dataclass(frozen=True)
class Base:
    bin: Path
    lib: Path
    """Import libraries, on Windows."""
    sdk: Tree
    tools: Sequence[str] | None = None
    """The programs that are up to date, if not all: those of earlier builds stay."""

    def link_library(self, name: str) -> Path:
        shared = [self.bin / f"lib{name}.so", self.bin / f"lib{name}.dylib"]
        return next(
            path for path in [*shared, self.lib / f"{name}.lib", self.lib / f"lib{name}.dll.a"] if path.exists()
        )

    @property
    def whole(self) -> "Base":
        """The one that runs any model. It is there once a block of `completing` has ended."""
        return self

    def completing(self) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass(frozen=True)
class Recipe:
    """What a llama.cpp build is made from."""

    tree: Tree
    toolchain: Toolchain
    tools: Sequence[str] = ()
    user_options: Sequence[str] = ()
    portable: bool = False
    """For another machine's CPU."""

    def options(self) -> list[str]:
        portable = ["-DGGML_NATIVE=OFF", *(f"-DGGML_{name}=ON" for name in X86_FEATURES)] if self.portable else []
        return [
            *("-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", "-DLLAMA_BUILD_EXAMPLES=OFF"),
            # A copy of the build must load its own libraries, not the original's. CMake's run path for a build tree
            # would do, but it ends in an empty entry, which means the current folder.
            f"-DCMAKE_INSTALL_RPATH={'@loader_path' if sys.platform == 'darwin' else '$ORIGIN'}",
            *("-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON", "-DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON"),
            # Otherwise unity sources hold the tree's path, and ccache cannot share them between trees.
            "-DCMAKE_UNITY_BUILD_RELOCATABLE=ON",
            *self.toolchain.options,
            *portable,
            *self.user_options,
        ]

    @cached_property
    def cpu(self) -> str:
        """Machines may share a cache, and what was built for one CPU can crash another."""
        return "portable" if self.portable else paths.digest(self.toolchain.host.native_macros())

    def environment(self, home: Path) -> dict[str, str]:
        """With it, ccache, which llama.cpp uses if it is installed, shares objects between builds."""
        ccache = {"CCACHE_BASEDIR": str(home), "CCACHE_NOHASHDIR": "1", "CCACHE_NAMESPACE": "tuner"}
        return {**self.toolchain.kernels.env, **ccache}

    def steps(self, folder: Path, env: Mapping[str, str]) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The targets to build in turn in a configured folder, each with its environment.

        ccache cannot tell what `-march=native` stands for, so those objects go first, into this CPU's own part of it.
        All others are the same for `prepare`, for `run` and for another machine.
        """
        targets = ["llama", *self.tools]
        if _compiler_caches(folder):
            commands = process.run([_ninja(), "-C", folder, "-t", "compdb-targets", *targets], env)
            _require(commands, "build", folder.parent)
            native = [step["output"] for step in json.loads(commands.output) if "=native" in step["command"]]
            for at in range(0, len(native), _OBJECTS_PER_COMMAND):
                yield native[at : at + _OBJECTS_PER_COMMAND], {**env, "CCACHE_NAMESPACE": f"tuner-{self.cpu}"}
        yield targets, dict(env)


def tools_to_build(asked: Sequence[str] | None, backend: Backend) -> Sequence[str]:
    if asked is None:
        return TOOLS
    return list(dict.fromkeys([*asked, *backend.extra_tools])) if asked else asked


def build(recipe: Recipe, backend: Backend) -> Base:
    files, home = hooks.hooked_files(recipe.tree, [backend.name]), home_of(recipe, backend)
    with FileLock(home / "lock"):
        compile_tree(recipe, files, home)
        return described(recipe, backend, home)


def home_of(recipe: Recipe, backend: Backend) -> Path:
    compilers = recipe.toolchain.kernels.version, recipe.toolchain.host.version
    made_from = paths.digest(str(recipe.tree.root), recipe.options(), compilers, recipe.cpu)
    return paths.cache("base", f"{backend.name}-{made_from}")


def described(recipe: Recipe, backend: Backend, home: Path) -> Base:
    """What is built in `home`, with its SDK brought up to date."""
    root = recipe.tree.root
    names = [path.relative_to(root) for pattern in _SDK for path in root.glob(pattern)]
    names += map(Path, recipe.tree.type_sources)
    for built in (one for one in BACKENDS.values() if one is backend or one.last_resort):
        names += map(Path, dependencies.of(recipe.tree, built, built.solvers).upstream)
    _mirror({name: applied.as_bytes(recipe.tree.read(name.as_posix())) for name in names}, home / "sdk")
    return Base(home / "build" / "bin", home / "build" / "lib", Tree(home / "sdk"), recipe.tools)


def copy_tree(tree: Tree, changed: Mapping[str, str], into: Path) -> bool:
    """The user's own sources, with `changed` files. Touches only what differs. True if the set of names changed."""
    root = paths.deep(tree.root)
    ours = {root / name for name in (*tree.applied.added, applied.MANIFEST)}
    theirs = {path.relative_to(root): path for path in _sources(root) if path not in ours}
    unhooked = {name: tree.read(name) for name in tree.applied.inserted if Path(name) in theirs}
    contents = {Path(name): applied.as_bytes(text) for name, text in {**unhooked, **changed}.items()}
    return _mirror({**theirs, **contents}, paths.deep(into))


def compile_tree(recipe: Recipe, changed: Mapping[str, str], home: Path) -> None:
    """Builds a copy of the tree, with `changed` files, into home/build/bin. Only what differs is compiled again."""
    configured(recipe, changed, home).build_in_view()


@dataclass(frozen=True)
class Configured:
    recipe: Recipe
    home: Path
    env: Mapping[str, str]

    @property
    def ninja(self) -> list[str]:
        return [_ninja(), "-C", str(self.home / "build"), "-j", str(process.usable_cores())]

    def planned(self) -> list[str]:
        return process.run([*self.ninja, "-n", "llama", *self.recipe.tools], self.env).output.splitlines()

    def build_in_view(self) -> None:
        with progress.task("Building llama.cpp") as update:
            self.build(update)

    def build(self, update: Callable[[float], None]) -> None:
        effort, log = Effort(self.planned(), process.usable_cores()), ""

        def on_line(line: str) -> None:
            if (done := effort.after(line)) is not None:
                update(done)

        for targets, variables in self.recipe.steps(self.home / "build", self.env):
            done = process.follow([*self.ninja, *targets], variables, on_line)
            _require(replace(done, output=(log := log + done.output)), "build", self.home)
        add_libraries(self.recipe.toolchain.beside_programs, self.home / "build" / "bin")


def configured(recipe: Recipe, changed: Mapping[str, str], home: Path) -> Configured:
    folder = home / "build"
    new_files = copy_tree(recipe.tree, changed, home / "src")

    env = recipe.environment(home)
    program = Path(cmake.CMAKE_BIN_DIR, "cmake")
    mark = home / "configured"
    forget = [f"-U{name}" for name, found in _compiler_caches(folder).items() if not found.exists()]
    # llama.cpp globs its sources, so a new file is only seen by configuring again.
    if new_files or forget or not mark.exists():
        mark.unlink(missing_ok=True)
        generator = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={_ninja()}"]
        imports = [f"-DCMAKE_ARCHIVE_OUTPUT_DIRECTORY={folder / 'lib'}"] if sys.platform == "win32" else []
        command = [str(program), "-S", str(home / "src"), "-B", str(folder), *generator, *imports, *forget]
        _require(process.run([*command, *recipe.options()], env), "configure", home)
        mark.touch()

    # llama.cpp calls its compiler cache by name, which cron's PATH may lack. To go without would compile all again.
    cache_folders = [str(found.parent) for found in _compiler_caches(folder).values()]
    ready = Configured(recipe, home, env | {"PATH": os.pathsep.join([*os.get_exec_path(), *cache_folders])})
    # An edited CMakeLists.txt may change the commands.
    _require(process.run([*ready.ninja, "build.ninja"], ready.env), "configure", home)
    return ready


def add_libraries(libraries: Sequence[Path], binaries: Path) -> None:
    """One that is there already may be loaded, and is left alone."""
    for library in libraries:
        if not (copy := binaries / library.name).exists() or not filecmp.cmp(library, copy):
            shutil.copy2(library, copy)


@cache
def _ninja() -> str:
    """Where its package has put it, which may be in an environment that ours only borrows from."""
    return str(next(Path(file.locate()).resolve() for file in metadata.files("ninja") or () if file.stem == "ninja"))


def _compiler_caches(folder: Path) -> dict[str, Path]:
    """Where llama.cpp found ccache and sccache when it was configured, by the names of its CMake variables."""
    file = folder / "CMakeCache.txt"
    settings = file.read_text("utf-8", "replace") if file.exists() else ""
    found = re.findall(r"^(GGML_S?CCACHE_FOUND):FILEPATH=(.+)", settings, re.MULTILINE)
    return {name: Path(value) for name, value in found if not value.endswith("-NOTFOUND")}


def _require(result: process.Finished, step: str, home: Path) -> None:
    log = home / f"{step}.log"
    log.write_text(result.output, "utf-8")
    if not result.ok:
        raise TunerError(f"llama.cpp did not {step}; `tuner doctor` may say why. From {log}:\n{result.complaint()}")


def _sources(root: Path) -> Iterator[Path]:
    """The tree without what people keep beside the source: history, builds, environments, models and our output."""
    for folder, subfolders, names in os.walk(root):
        if Path(folder) != root and {"CMakeCache.txt", "pyvenv.cfg", "tuned.patch"} & set(names):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "node_modules"]
        for name in names:
            path = Path(folder, name)
            if name != ".git" and path.suffix not in (".gguf", ".safetensors", ".pth", ".bin") and path.is_file():
                yield path


def _mirror(files: Mapping[Path, Path | bytes], into: Path) -> bool:
    """Makes `into` hold exactly `files`, and touches only those that differ. True if the set of names changed."""
    present = {path.relative_to(into) for path in into.rglob("*") if path.is_file()}
    for name in present - set(files):
        (into / name).unlink()
    for name, source in files.items():
        copy = into / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            if name not in present or copy.read_bytes() != source:
                copy.write_bytes(source)
        elif name not in present or not filecmp.cmp(source, copy, shallow=False):
            shutil.copyfile(source, copy)
    return present != set(files)
