"""The Linux half of bridge.c: runs a tool of mingw-w64 on Windows paths."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

DRIVES = Path(os.environ["WINEPREFIX"], "drives")
"""It has the links C: and Z:, so `#include "C:/..."` is found below it."""
# Debian's build has its linker's path compiled in, and passes over -fuse-ld.
WITH_LLD = ["-fno-use-linker-plugin", "-wrapper", '/bin/sh,-c,exec ld.lld-22 "$@"']


def on_linux(word):
    if word.upper() == "NUL":
        return os.devnull
    # A backslash before a quote is part of a definition.
    return re.sub(r"([CZ]):[/\\]", rf"{DRIVES}/\1:/", re.sub(r'\\(?!")', "/", word))


def on_windows(text):
    return re.sub(r"(?<!\S)/(?=usr/)", "Z:/", text.replace(f"{DRIVES}/", ""))


def expanded(word):
    return shlex.split(Path(on_linux(word[1:])).read_text()) if word.startswith("@") else [word]


def main(program, folder, log, *given):
    os.chdir(on_linux(folder))
    tool = Path(on_linux(program)).stem
    words = [on_linux(word) for item in given for word in expanded(item)]
    command = [f"x86_64-w64-mingw32-{tool}"]
    if tool in ("gcc", "g++"):
        command = ["ccache", f"{command[0]}-posix", "-idirafter", str(DRIVES)]
        # GNU's linker takes minutes over libllama's unoptimised objects.
        words += WITH_LLD if "bin/libllama.dll" in words and "-shared" in words else []
        # For later versions of Windows, ggml uses declarations that Debian 12's headers lack.
        words += ["-U_WIN32_WINNT", "-D_WIN32_WINNT=0x0601"] if words[-1].endswith("ggml-cpu.c") else []
    done = subprocess.run(
        [*command, *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    Path(on_linux(log)).write_text(on_windows(done.stdout.decode(errors="replace")))
    if "-MF" in words and (included := Path(words[words.index("-MF") + 1])).exists():
        included.write_text(on_windows(included.read_text()))
    return done.returncode


sys.exit(main(*sys.argv[1:]))
