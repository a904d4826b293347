import subprocess
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path

import psutil
import pytest
from campaigns import survivors

from tuner.support import process

# The grandchild is in a session of its own, as ninja's compilers are in groups of their own.
GRANDCHILD = "import time; print('up', flush=True); time.sleep(60)"
CHILD = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {GRANDCHILD!r}], start_new_session=True)"
PARENT = f"""
import sys
from tuner.support import process
process.follow([sys.executable, "-c", {CHILD!r}], {{}}, lambda line: print(line, flush=True))
"""


def test_no_descendant_outlives_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "up\n"
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) >= 2
    assert survivors(family) == []


def test_a_pool_that_is_called_off_leaves_no_command_and_no_temporary_file(tmp_path):
    code = "import os, tempfile, time; print(os.getpid(), tempfile.mkstemp()[1], file=open('up', 'w')); time.sleep(60)"
    pool, up = process.Pool(1), tmp_path / "up"
    running, waiting = (pool.submit(process.run, [sys.executable, "-c", code]) for _ in range(2))
    while not (running.done() or (up.exists() and up.read_text())):
        time.sleep(0.02)
    pool.call_off()
    pid, scratch = up.read_text().strip().split(" ", 1)
    assert (type(running.exception()), waiting.cancelled()) == (CancelledError, True)
    assert (psutil.pid_exists(int(pid)), Path(scratch).exists()) == (False, False)


@pytest.mark.skipif(sys.platform == "win32", reason="it reads a nice value")
def test_what_a_yielding_command_starts_at_once_yields_too(monkeypatch):
    def late(pid):
        while not psutil.Process(pid).children():
            time.sleep(0.01)

    monkeypatch.setattr(process, "tie", late)
    waiting = "import os, time; any(os.nice(0) == 19 or time.sleep(0.01) for _ in range(1000)); print(os.nice(0))"
    command = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {waiting!r}])"
    with process.Pool(1, yielding=True) as pool:
        assert pool.submit(process.run, [sys.executable, "-c", command]).result().output == "19\n"
