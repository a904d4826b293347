"""A campaign on real Dask worker processes, all on the loopback address."""

import dataclasses
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest
from campaigns import linux_only, query, run_here, survivors, write

from tuner.commands.campaign import file, mirror, state
from tuner.commands.campaign.pool import DeviceGone
from tuner.core.records import Outcome
from tuner.support import process
from tuner.support.errors import InputError, MachineFault

distributed = pytest.importorskip("distributed")
from tuner.commands.campaign import cluster, link, remote  # noqa: E402

pytestmark = pytest.mark.timed

TRIALS = 2


def worker(stack, scheduler, cores):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", "worker", scheduler, *loopback, "--no-nanny", "--nthreads", "1"]
    pinned = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    child = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=pinned))
    stack.callback(child.kill)
    return child


@linux_only
@pytest.mark.skipif(min(process.usable_cores(), psutil.cpu_count(False)) < 2, reason="two targets need two cores")
@pytest.mark.slow
def test_a_killed_workers_problems_go_to_its_own_target_and_each_is_tuned_once(monkeypatch):
    messages = link.Link.messages
    written, seeds, targets_of, killed = Counter(), [], {}, []

    def watched(self, task, able, **placement):
        for address, message in messages(self, task, able, **placement):
            if message is None and task.func is remote.perform:
                seeds.append((address, task.args[-1]))
            yield address, message
            if isinstance(message, mirror.Write):
                witness(address, message)

    def witness(address, write):
        if (write.table, write.method) == ("trials", "add"):
            target, _, trial = write.arguments
            # A later check may overturn a trial.
            written[str(target), trial.problem.key, trial.config, trial.result.outcome] += 1
            targets_of.setdefault(address, set()).add(str(target))
            if not killed and target.compute_units == 1:
                victim = psutil.Process(pids[address])
                killed.extend([victim, *victim.children(recursive=True)])
                victim.kill()
        if write.method == "put":
            for record in write.arguments:
                written[str(record.target), record.problem.key, "record"] += 1

    monkeypatch.setattr(link.Link, "messages", watched)
    with ExitStack() as stack:
        client = stack.enter_context(link.connected(None, 0)).client
        for cores in (1, 1, 2):
            worker(stack, client.scheduler.address, cores)
        client.wait_for_workers(3, timeout=120)
        pids = client.run(os.getpid)
        # No config gains this much, which keeps the final checks short.
        result = run_here(write(models="synth:tiny", trials=TRIALS, min_gain=1000), client.scheduler.address)
        offered = [
            [name.split("/")[0] for name in info["resources"]] for info in client.scheduler_info()["workers"].values()
        ]

    one, two = sorted(target["target"] for target in result["targets"])
    assert survivors(killed) == []
    assert [note for note in result["notes"] if "was lost" in note]
    assert sorted(offered) == [[one], [two]]
    assert set(written.values()) == {1}
    for target in result["targets"]:
        [model] = target["models"]
        assert (model["state"], model["run"]["target"]) == ("done", target["target"])
        assert Path(model["run"]["binaries"]).parent.name == target["target"]
        assert Path(result["output"], target["target"], "report.html").exists()
        assert min(problem["trials"] for problem in target["problems"]) >= TRIALS
        assert target["trials"][Outcome.QUARANTINED] <= (target["target"] == one)
        keys = query(f"SELECT problem FROM records WHERE target = '{target['target']}'")
        assert sorted(key for (key,) in keys) == sorted(problem["key"] for problem in target["problems"])

    assert sorted(map(sorted, targets_of.values())) == [[one], [one], [two]]
    assert any(seed.trials for _, seed in seeds)
    for address, seed in seeds:
        assert {str(item.target) for item in (*seed.trials, *seed.records)} <= targets_of[address]


@dataclasses.dataclass
class LosesItsDevice:
    unless: str = "never"
    problems = ()

    def __call__(self, device, session):
        if not Path(self.unless).exists():
            Path("lost").write_text(str(os.getpid()))
            session.worker.stop()
            session.worker.setup = dataclasses.replace(session.worker.setup, device="Gone0")
            raise MachineFault("It fell off the bus.")
        return os.getpid()


@linux_only
def test_local_workers_need_no_set_up_and_a_lost_devices_work_goes_to_the_next():
    def schedule(devices):
        assert devices.size() == 2
        assert devices.do(LosesItsDevice(unless="lost")) != int(Path("lost").read_text())
        assert devices.size() == 1
        with pytest.raises(DeviceGone):
            devices.do(LosesItsDevice())
        return False

    campaign = file.load(write(models="synth:tiny"))
    with state.opened(campaign, time.monotonic()) as journal, link.connected(None, 2) as connection:
        workers = [psutil.Process(pid) for pid in connection.client.run(os.getpid).values()]
        sockets = [socket for one in (psutil.Process(), *workers) for socket in one.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        assert cluster.Cluster(campaign, journal, connection, local=True).run(schedule) is False
    assert ["takes no further part" in note for note in journal.state.notes] == [True, True]
    assert survivors(workers) == []


def test_a_scheduler_that_is_not_there_is_named():
    with pytest.raises(InputError, match="no Dask scheduler"):
        run_here(write(models="synth:tiny"), "nonsense://127.0.0.1:1")
