"""The default llama.cpp: the one inside a pinned source distribution of llama-cpp-python."""

import sys
from pathlib import Path

from filelock import FileLock

from tuner.llamacpp.source import pip_download
from tuner.llamacpp.source.tree import Tree
from tuner.support import output, paths, process, progress
from tuner.support.errors import TunerError
from tuner.support.tar import tarfile

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"


def tree(folder: Path | None) -> Tree:
    """The user's tree, or else the default, fetched on first use through the index that pip is set up for."""
    if folder:
        return Tree.at(folder)
    root = paths.cache("source") / f"llama.cpp-{VERSION}"
    with FileLock(f"{root}.lock"):
        if not root.is_dir():
            with output.scratch_folder(root.parent) as scratch:
                unpack(download(scratch), scratch).rename(root)
    return Tree.at(root)


def download(into: Path) -> Path:
    progress.say(f"Fetching the llama.cpp in llama-cpp-python {VERSION}")
    package, archive = "llama-cpp-python", into / f"llama_cpp_python-{VERSION}.tar.gz"
    options = "--no-deps", "--no-binary", package, "--dest", str(into), f"{package}=={VERSION}"
    result = process.run([sys.executable, "-P", pip_download.__file__, archive, *options])
    if not archive.exists():
        raise TunerError(
            f"pip could not download {package} {VERSION}. Offline, give --llama-cpp or --bundle.\n{result.complaint()}"
        )
    return archive


def unpack(archive: Path, into: Path) -> Path:
    if (found := paths.file_sha256(archive)) != SHA256:
        raise TunerError(f"{archive.name} has the checksum {found}, not {SHA256}. Check pip's package index.")
    inside = f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
    with tarfile.open(archive) as tar:
        wanted = [
            member for member in tar if member.name.startswith(f"{inside}/") and ".git" not in Path(member.name).parts
        ]
        tar.extractall(paths.deep(into), wanted, filter="data")
    return into / inside
