"""Every Python under Wine runs this first. It makes up for the ways in which Wine is not Windows."""

import _winapi
import errno
import ntpath
import os
import sys

# Wine 8 has neither, and `platform` and `shutil` do without.
sys.modules["_wmi"] = None
del _winapi.CopyFile2


def _final_path(path, ask=ntpath._getfinalpathname):
    """Wine 8 cannot give a long one."""
    try:
        return ask(path)
    except OSError as error:
        if error.winerror != _winapi.ERROR_MORE_DATA:
            raise
        return path


ntpath._getfinalpathname = _final_path

# MAX_PATH less the final zero; a folder must leave room for a short name. Wine has neither limit.
_LONGEST = {"open": 259, "os.mkdir": 247}


def _refuse_long_paths(event, arguments):
    if event in _LONGEST and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        if len(path) > _LONGEST[event] and not path.startswith("\\\\?\\"):
            raise FileNotFoundError(errno.ENOENT, "The path is longer than Windows allows", path)


sys.addaudithook(_refuse_long_paths)
