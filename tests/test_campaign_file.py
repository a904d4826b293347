"""The campaign file, as people write and save it."""

import codecs
from datetime import datetime
from pathlib import Path

import ggufs
import pytest

from tuner import duration, hardware, paths
from tuner.backends import BACKENDS
from tuner.backends.interface import Device
from tuner.campaign import dry_run, file
from tuner.errors import InputError

EXAMPLE = paths.PACKAGE.parent / "examples" / "overnight.yaml"
PLAIN = "models:\n  - synth:tiny\narch: RDNA4\nbudget: 8 h\nuntil: 23:30\nbatch: 1, 4\nmin_gain: 3%\nflags: -c 512\n"


def load(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return file.load(Path("c.yaml"))


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("-c 512", "-c\xa0512") + "devices:\ncmake:\n",
    ],
    ids=range(4),
)
def test_however_it_is_saved_it_means_the_same(saved):
    campaign = load(saved)
    assert campaign == load(PLAIN)
    [model] = campaign.models.values()
    assert (model.budget_seconds, model.batches, model.min_gain, campaign.until) == (8 * 3600, "1,4", 0.03, "23:30")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("budgte: 90m", "'budgte'. Did you mean budget?"),
        ("budget: 90", "budget: '90' is not a length of time"),
        ("until: 25:00", "until: '25:00' is not a time"),
        ("until: 2020-01-01 07:30", "until: 2020-01-01 07:30 has passed"),
        ("untill:", "Did you mean until?"),
        ("arch: rnda4", "arch: Unknown architecture 'rnda4'. Did you mean rdna4?"),
        ("batch: [1, 0]", "batch.1"),
        ("batch: 4096", "at most 512 tokens"),
        ("flags: --port 80", "flags: "),
        ("flags: -ot 'open", "flags: No closing quotation"),
        ("devices: first", "devices.0"),
        ("space: 3", "space: give a file's name"),
        ("arch: cpu\nspace: {solvers: {rows: {trails: 3}}}", "Did you mean trials?"),
        ("arch: cpu\nspace: {solvers: {rows: {constraints: [\"open('made', 'w')\"]}}}", "space: "),
        ("bundle: b.tar.xz\ncmake: -DA=1", "bundle: it is already built"),
    ],
)
def test_a_fault_is_named(text, named):
    with pytest.raises(InputError) as error:
        load(f"models: synth:tiny\n{text}").check_start()
    assert named in str(error.value)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("models", "named"),
    [
        ("[]", "models: "),
        ("[synth:tny]", "Did you mean tiny?"),
        ("[hf:owner]", "hf:OWNER/REPO/FILE"),
        ("['none/*.gguf']", "models.0: No GGUF file matches"),
        ("[{model: a.gguf, bacth: 1}]", "Did you mean batch?"),
        ("[{model: a.gguf, flags: -t 2}]", "-t is for all models"),
        ("[lama.gguf]", "does not exist. Did you mean llama.gguf?"),
    ],
)
def test_a_fault_in_the_models_is_named(models, named):
    Path("llama.gguf").touch()
    with pytest.raises(InputError) as error:
        load(f"models: {models}").check_start()
    assert named in str(error.value)


def test_patterns_start_from_the_files_folder_and_name_a_split_model_once(tiny, tmp_path):
    folder = tmp_path / "a [folder]"
    folder.mkdir()
    shards = ggufs.split(tiny, folder, 15)
    (folder / "c.yaml").write_text(f"models: ['*', {shards[-1].name}]\nflags: -ot blk\\.1=CPU")
    campaign = file.load(folder / "c.yaml")
    [model] = campaign.models.values()
    assert len(shards) > 1
    assert (model.model, model.llama_flags) == (str(shards[0]), ("-ot", r"blk\.1=CPU"))
    assert campaign.options.output == folder / "c-results"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("07:30", "2027-01-02 07:30"),
        ("23:30", "2027-01-01 23:30"),
        ("7 AM", "2027-01-02 07:00"),
        ("12:15 am", "2027-01-02 00:15"),
        ("11:00 p.m.", "2027-01-01 23:00"),
        ("2027-01-05 06:00", "2027-01-05 06:00"),
    ],
)
def test_a_time_of_day_is_the_next_one(text, expected):
    assert duration.next_time(text, datetime(2027, 1, 1, 22)) == datetime.fromisoformat(expected)


def test_a_dry_run_needs_no_device_counts_shared_problems_once_and_writes_nothing(tiny):
    alone = dry_run.estimated(load("models: synth:tiny\narch: RDNA4\ntrials: 100"))
    twice = dry_run.estimated(load(f"models: [synth:tiny, {tiny}]\narch: RDNA4\ntrials: 100"))
    [one], [two] = alone["targets"], twice["targets"]
    assert (one["problems"], one["trials"]) == (two["problems"], two["trials"])
    assert one["trials"] >= 100 * one["problems"] > 0
    assert alone["seconds"] < twice["seconds"]
    assert dry_run.estimated(load("models: synth:tiny\narch: RDNA4\nbudget: 90m"))["seconds"] == pytest.approx(5400)
    assert [path.name for path in Path().iterdir()] == ["c.yaml"]


def test_only_real_models_have_llama_cpps_programs_built(tiny):
    Path("cut.gguf").write_bytes(tiny.read_bytes()[:200])
    assert load(f"models: [cut.gguf, {tiny}, synth:tiny-moe]").site_options().tools == ()
    assert load(f"models: [{tiny}, synth:llama2-7b-q4_0]").site_options().tools is None


def test_the_example_is_valid(cli):
    result = cli("campaign", EXAMPLE, "--dry-run")
    assert (result.returncode, "different problems" in result.stdout) == (0, True), result.stderr


def test_every_discrete_gpu_that_has_a_search_space_takes_part(monkeypatch):
    def gpu(index, arch, integrated=False):
        return Device("hip", index, arch, arch, 32, (9 - index) << 30, 0, "", "ROCm0", {"PIN": str(index)}, integrated)

    present = [gpu(0, "gfx1103", integrated=True), gpu(1, "gfx1201"), gpu(2, "gfx1100"), gpu(3, "gfx803")]
    monkeypatch.setattr(BACKENDS["hip"], "devices", lambda: present)
    monkeypatch.setattr(BACKENDS["cuda"], "devices", list)
    assert hardware.every(None) == present[1:3]
    assert hardware.every("RDNA4") == [present[1]]
    assert hardware.every(None, [0, 2, 0]) == [present[0], present[2]]
