"""Every Python under Wine runs this first. It makes up for the ways in which Wine is not Windows."""

import _winapi
import errno
import os
import sys

# Wine 8 has neither, and `platform` and `shutil` do without.
sys.modules["_wmi"] = None
del _winapi.CopyFile2

# MAX_PATH less the final zero; a folder must leave room for a short name. Wine has neither limit.
_LONGEST = {"open": 259, "os.mkdir": 247}


def _refuse_long_paths(event, arguments):
    if event in _LONGEST and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        if len(path) > _LONGEST[event] and not path.startswith("\\\\?\\"):
            raise FileNotFoundError(errno.ENOENT, "The path is longer than Windows allows", path)


sys.addaudithook(_refuse_long_paths)
