"""A Windows machine under Wine, with Python, mingw-w64 and the tuner's wheel. Its user's name has a space and letters
from outside ASCII, and so has every path that the tuner uses. Everything is kept for the next run."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path, PureWindowsPath

from tuner.llamacpp.source import default
from tuner.support import paths

FOLDER, PROJECT = Path(__file__).parent, paths.PACKAGE.parent
KEPT = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tuner-ci", "windows")
PREFIX, WHEELS = KEPT / "prefix", KEPT / "wheels"
C = PREFIX / "drive_c"
USER = "tëst üser 测试"
HOME = C / "users" / USER
PYTHON, VENV, MINGW = C / "Python", HOME / "venv", C / "Program Files" / "mingw64" / "bin"
GCC = "x86_64-w64-mingw32-gcc-posix"
QUICK_BUILD = "--tool", "llama-simple", "--cmake", f"-DCMAKE_PROJECT_INCLUDE=Z:{FOLDER / 'quick.cmake'}"

_TOOLS = "gcc", "g++", "ar", "ranlib", "windres"
_RUNTIME = "libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll", "libgomp-1.dll"
# pip goes by the system that it runs on for dependencies' markers, whatever it downloads for.
_ONLY_ON_WINDOWS = "colorama", "tzdata"


def windows(path):
    path = Path(path)
    return str(PureWindowsPath("C:/", path.relative_to(C)) if path.is_relative_to(C) else PureWindowsPath("Z:", path))


def environment():
    return {
        **{name: os.environ[name] for name in ("PATH", "HOME")},
        "USER": USER,
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        # Python's own C runtime, no offer to install .NET and a browser, and no debugger's window on a crash.
        # With the mount manager, every look at a file goes through another process.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,mountmgr.sys=",
        "WINEPATH": ";".join(map(windows, (VENV / "Scripts", MINGW))),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": windows(WHEELS),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "WAKEPY_FAKE_SUCCESS": "1",
    }


def run(program, *arguments, cwd=HOME, env=None, timeout=600):
    """Paths among the arguments become Windows' own."""
    words = [windows(word) if isinstance(word, Path) else str(word) for word in (program, *arguments)]
    done = subprocess.run(
        ["wine", *words], cwd=cwd, env=environment() | (env or {}), input=b"", capture_output=True, timeout=timeout
    )
    done.stdout, done.stderr = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
    return done


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tuner(*arguments, **options):
    return run(VENV / "Scripts/tuner.exe", *arguments, **options)


def tuner_json(*arguments, **options):
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return json.loads(succeed(VENV / "Scripts/tuner.exe", *arguments[:at], "--json", *arguments[at:], **options))


def python(*arguments, **options):
    return succeed(VENV / "Scripts/python.exe", *arguments, **options)


def on_linux(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def server(option):
    subprocess.run(["wineserver", option], env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def start():
    PREFIX.mkdir(parents=True, exist_ok=True)
    # Started by a test's program, Wine's services would hold that program's pipes open.
    server("--persistent")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wine", "wineboot"], env=environment(), check=True, **quiet)
    _install_compilers()
    _install_python()
    # So would its desktop, which starts with the first program that has a use for it. This one ends with the server.
    holder = "import ctypes, time; ctypes.windll.user32.GetDesktopWindow(); time.sleep(86400)"
    subprocess.Popen(["wine", PYTHON / "python.exe", "-c", holder], env=environment(), **quiet)
    _install_tuner()


def _install_compilers():
    for name, target in {"drives/C:": C, "drives/Z:": "/"}.items():
        if not (link := PREFIX / name).exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(target)
    MINGW.mkdir(parents=True, exist_ok=True)
    halves = f'-DPYTHON="{Path(sys.executable).resolve()}"', f'-DSCRIPT="{FOLDER / "bridge.py"}"'
    on_linux(GCC, "-municode", "-O1", *halves, FOLDER / "bridge.c", "-o", KEPT / "bridge.exe")
    for tool in _TOOLS:
        shutil.copy(KEPT / "bridge.exe", MINGW / f"{tool}.exe")
    for library in _RUNTIME:
        shutil.copy(on_linux(GCC, f"-print-file-name={library}"), MINGW)


def _install_python():
    if (VENV / "Scripts/pip.exe").exists():
        return
    on_linux(GCC, "-shared", FOLDER / "bcryptprimitives.c", "-o", C / "windows/system32/bcryptprimitives.dll")
    on_linux("micromamba", "create", "-qy", "-p", PYTHON, "--platform", "win-64", "-c", "conda-forge", "python=3.12")
    # That leaves pure Python packages where Linux has them, and Wine would take this folder for Lib.
    shutil.rmtree(PYTHON / "lib")
    # As Python spells it, for the compiler.
    (PYTHON / "include").rename(PYTHON / "Include")
    shutil.copy(FOLDER / "site_setup.py", PYTHON / "Lib/sitecustomize.py")
    succeed(PYTHON / "python.exe", "-m", "venv", VENV)


def _install_tuner():
    shutil.copy(FOLDER / "site_setup.py", PYTHON / "Lib/sitecustomize.py")
    pip = sys.executable, "-m", "pip", "--quiet"
    on_linux(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", WHEELS, PROJECT)
    [wheel] = WHEELS.glob("tuner-*.whl")
    if not any(WHEELS.glob(f"*-{default.VERSION}.tar.gz")):
        default.download(WHEELS)
    needed = str(tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"])
    if not (noted := VENV / "dependencies.txt").exists() or noted.read_text() != needed:
        platform = "--platform", "win_amd64", "--python-version", "3.12", "--only-binary", ":all:"
        on_linux(*pip, "download", *platform, "--dest", WHEELS, wheel, *_ONLY_ON_WINDOWS)
        python("-m", "pip", "install", "--no-compile", "--force-reinstall", wheel, timeout=1800)
        noted.write_text(needed)
    else:
        python("-m", "pip", "install", "--no-compile", "--force-reinstall", "--no-deps", wheel)
