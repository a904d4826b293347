import subprocess
import sys

import psutil
from campaigns import survivors

# The grandchild is in a session of its own, as ninja's compilers are in groups of their own.
GRANDCHILD = "import time; print('up', flush=True); time.sleep(60)"
CHILD = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {GRANDCHILD!r}], start_new_session=True)"
PARENT = f"""
import sys
from tuner import process
process.follow([sys.executable, "-c", {CHILD!r}], {{}}, lambda line: print(line, flush=True))
"""


def test_no_descendant_outlives_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "up\n"
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) >= 2
    assert survivors(family) == []
