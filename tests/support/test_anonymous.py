from pathlib import Path

import pytest

from tuner.support import anonymous


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("/home/an account/clients/acme/k.cu:3: error: a/b", ".../b"),
        ("from /mnt/second disk/models/m.gguf: too short", "from .../m.gguf: too short"),
        ("-I/srv/team/include -DX", "-I.../include -DX"),
        (r"C:\Users\tëst üser\AppData\Local\tuner\unit.cpp(3)", ".../unit.cpp(3)"),
        (r"'D:\\team\\x.dll'", "'.../x.dll'"),
        (r"\\?\UNC\server\share\x.h", ".../x.h"),
        ("/opt/rocm-6.4/bin/clang++ on /home/account/a.hip", "/opt/rocm-6.4/bin/clang++ on .../a.hip"),
        (r"C:\Program Files\AMD\ROCm\6.4\bin\clang++.exe", r"C:\Program Files\AMD\ROCm\6.4\bin\clang++.exe"),
        (r"C:\Program Files\AMD\clang.exe D:\team\a.hip", ".../a.hip"),
        ("GPU-5c1f8e2a-0b7d-4c3e-9a61-2f4d8b7e6c10", "GPU-..."),
        ("12 GB/s, 8/32 experts, /std:c++17", "12 GB/s, 8/32 experts, /std:c++17"),
    ],
)
def test_only_a_paths_last_name_stays(given, left):
    assert anonymous.value({"output": [given]}) == {"output": [left]}


def test_the_home_and_the_current_folder_lose_their_own_names_too(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/opt/an account"))
    assert anonymous.text(f"in /opt/an account, {Path.cwd()} and /opt/an account/a/b.h") == "in ..., ... and .../b.h"
