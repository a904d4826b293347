"""A campaign leaves alone what it did not write."""

import platform
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from test_reports import first_release, read

from tuner.commands.campaign import file, folder, pool, run, state
from tuner.core.target import Target
from tuner.session import start
from tuner.support.errors import InputError
from tuner.targets.backends.registry import BACKENDS

TARGET = Target("cpu", "x86_64", 2)


@pytest.fixture
def campaign():
    Path("c.yaml").write_text("models: synth:tiny\narch: cpu\noutput: out\ndb: t.db")
    Path("out", str(TARGET)).mkdir(parents=True)
    return file.load(Path("c.yaml"))


@pytest.mark.parametrize("name", ["campaign.json", "campaign.log", "report.md", "report.html"])
@pytest.mark.parametrize("content", ['{"format": 1}', "2026-01-02 03:04:05 Sent the newsletter\n"])
def test_a_file_of_the_users_stops_it_before_any_work(campaign, name, content):
    Path("out", name).write_text(content)
    with pytest.raises(InputError, match=f"{name} exists and is not"):
        run.run(campaign, None, time.monotonic())
    assert {path.name: path.read_text() for path in Path("out").glob("*.*") if path.suffix != ".lock"} == {
        name: content
    }


def test_its_own_log_goes_on_with_or_without_the_state(campaign):
    with state.opened(campaign, time.monotonic()) as journal:
        run._log(journal, "Setting up Some CPU (x86_64, device 0)")
    folder.check(Path("out"))
    Path("out/campaign.json").unlink()
    folder.check(Path("out"))


def test_the_state_and_the_results_replace_nothing_else(campaign):
    theirs = [Path("out/campaign.new"), Path("out", str(TARGET), "m-01234567.json")]
    for path in theirs:
        path.write_text("{}")
    with state.opened(campaign, time.monotonic()) as journal, pytest.raises(InputError, match="is not a result"):
        journal.keep_run(TARGET, "0123456789", *read(first_release("m.gguf")))
    assert [path.read_text() for path in theirs] == ["{}", "{}"]


def test_telemetry_is_added_only_to_telemetry(campaign, monkeypatch):
    built = start.DeviceBuild(*[None] * len(start.DeviceBuild.__dataclass_fields__))
    monkeypatch.setattr(start, "build", lambda options: built)
    monkeypatch.setattr(
        start.DeviceBuild,
        "session",
        lambda *_: nullcontext(SimpleNamespace(store=SimpleNamespace(target=TARGET, provenance=None), start_seconds=1)),
    )
    path, device = Path("out", str(TARGET), f"telemetry-{platform.node()}-0.csv"), BACKENDS["cpu"].devices()[0]
    path.write_text("time_ns,unix_time,watts\n")
    assert pool.set_up(campaign, device).telemetry == path.absolute()
    path.write_text("month,rent\n")
    with pytest.raises(InputError, match="is not a campaign's telemetry"):
        pool.set_up(campaign, device)
