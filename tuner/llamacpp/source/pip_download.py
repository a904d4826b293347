"""A script: `ARCHIVE OPTIONS...` runs `pip download OPTIONS`, and keeps the source distribution as ARCHIVE.

pip knows the user's index, proxy and certificates. But it goes on to unpack what it has fetched, at paths too long for
Windows, and to run its build script before the checksum has been seen. So it is stopped when it first reads the file.
"""

import runpy
import shutil
import sys
from pathlib import Path
from typing import Any


def _main(archive: Path, *options: str) -> None:
    taken = False

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal taken
        if event == "open" and not taken and arguments[1] == "r" and Path(str(arguments[0])).name == archive.name:
            taken = True
            shutil.copyfile(arguments[0], archive)
            raise KeyboardInterrupt

    sys.addaudithook(watch)
    sys.argv[1:] = "download", *options
    runpy.run_module("pip", run_name="__main__")


if __name__ == "__main__":
    _main(Path(sys.argv[1]), *sys.argv[2:])
