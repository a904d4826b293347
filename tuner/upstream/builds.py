"""The two sides of a comparison: each a source tree that is built here, or a bundle."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path

from tuner import process, start
from tuner.errors import InputError
from tuner.options import Options
from tuner.source.tree import Tree


@dataclass(frozen=True)
class Build:
    name: str
    revision: str
    site: start.Site


def is_tree(path: Path) -> bool:
    return (path / "CMakeLists.txt").exists()


def check(path: Path) -> None:
    """So that a mistake in the second path does not cost the first one's build."""
    if is_tree(path):
        Tree.at(path)
    elif not path.is_file():
        raise InputError(f"{path} is not a llama.cpp source tree, nor a bundle from `tuner prepare`.")


def build(path: Path, options: Options) -> Build:
    if path.is_dir():
        own = dataclasses.replace(options, llama_cpp=path, bundle=None)
    else:
        own = dataclasses.replace(options, llama_cpp=None, bundle=path, tools=None)
    return Build(path.absolute().name, revision(path), start.site(own))


def revision(path: Path) -> str:
    if not path.is_dir():
        return "a bundle"
    # Git would also answer for a repository that the folder merely lies in.
    if not (path / ".git").exists() or not shutil.which("git"):
        return "not a git checkout"
    git: list[str | Path] = ["git", "--no-optional-locks", "-C", path]
    head = process.run([*git, "rev-parse", "--short=10", "HEAD"])
    if not head.ok:
        return "no commit"
    edited = process.run([*git, "status", "--porcelain", "--untracked-files=no"]).output.strip()
    return head.output.strip() + " with uncommitted changes" * bool(edited)
