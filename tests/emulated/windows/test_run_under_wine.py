"""`tuner run` on the CPU, against a stock that is slowed on purpose, with kernels that crash and hang."""

import json
import re
import shutil

import faulty
import psutil
import pytest
import stored
import wine
import yaml

FAULTS = "right", "crashes", "hangs", "skips_a_block"
PLUGIN = {
    "faulty_plugin.py": "import dataclasses, faulty\nSOLVER = dataclasses.replace(faulty.CPU, backends=('cpu',))\n",
    "faulty-0.dist-info/METADATA": "Name: faulty\nVersion: 0\n",
    "faulty-0.dist-info/entry_points.txt": "[tuner.solvers]\nfaulty = faulty_plugin:SOLVER\n",
}


@pytest.fixture(scope="module")
def tune(folder, tiny):
    """Everything is named relative to the current folder."""
    for name, text in PLUGIN.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    shutil.copytree(faulty.FOLDER, folder / "faulty")
    shutil.copy(tiny, folder / "模型 ü.gguf")
    numbers = [faulty.CPU_FAULTS.index(fault) for fault in FAULTS]
    broken = {"trials": 9, "parameters": {"fault": numbers}, "first": [{"fault": number} for number in numbers]}
    solvers = {"faulty": broken | {"when": "rows == 4096"}, "rows": {"when": "rows == 256", "trials": 2}}
    (folder / "räume.yaml").write_text(yaml.safe_dump({"extends": "cpu", "solvers": solvers}))
    flags = "--arch", "cpu", "--model", "模型 ü.gguf", "--space", "räume.yaml", "--db", "größe.db", "-o", "für mich"
    options = {"cwd": folder, "env": {"PYTHONPATH": wine.windows(folder)}, "timeout": 7200}
    return lambda: wine.tuner_json("run", *flags, *wine.QUICK_BUILD, "--batch", 1, "--", "-t", 1, **options)


@pytest.fixture(scope="module")
def first(tune):
    return tune()


def test_a_crash_and_a_hang_each_cost_one_trial_and_leave_no_worker(first):
    tried = {
        faulty.CPU_FAULTS[trial["config"]["fault"]]: (trial["outcome"], trial["detail"])
        for trial in first["history"]
        if trial["solver"] == "faulty"
    }
    assert [tried[fault][0] for fault in FAULTS] == ["ok", "failed", "failed", "wrong"]
    assert (tried["crashes"][1][:10], tried["hangs"][1][:7]) == ("it crashed", "it hung")
    lines = (" ".join(one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"]))
    assert not [line for line in lines if wine.USER in line and "tuner.measure.worker" in line]


def test_a_users_program_beside_the_delivered_ones_runs_the_accepted_kernels(first, folder, tree):
    assert first["accepted"] and first["logits"]["nmse"] <= first["logits"]["bound"]
    assert first["binaries"] == wine.windows(folder / "für mich/bin")
    binaries = folder / "für mich/bin"
    assert "usage" in wine.run(binaries / "llama-simple.exe").stdout
    (folder / "main.cpp").write_text('#include "decode.cpp"\nint main() { return decode("模型 ü.gguf", 1); }', "utf-8")
    includes = (f"-I{path}" for path in (faulty.FOLDER.parent, tree.root / "include", tree.root / "ggml/include"))
    wine.on_linux(wine.GCC, *includes, folder / "main.cpp", binaries / "libllama.dll", "-o", binaries / "mine.exe")
    done = wine.run(binaries / "mine.exe", cwd=folder, env={"GGML_TUNER_LOG": "1"})
    hits = set(re.findall(r"^tuner: hit \S+ (\S+) (.+?)\r?$", done.stderr, re.MULTILINE))
    assert (done.returncode, hits) == (0, {(one["key"], one["kernel"]) for one in first["accepted"]}), done.stderr


def test_the_first_run_leaves_a_report_without_the_users_name(first, folder):
    report = json.loads((folder / "für mich/tuner-self-test.json").read_bytes())
    assert (report["ok"], set(report["self_test"]["solvers"])) == (True, {"rows", "faulty"})
    assert not [word for word in wine.USER.split() if word in json.dumps(report, ensure_ascii=False)]


def test_a_second_run_tries_nothing_again_and_replaces_the_build(first, tune, folder):
    (mine := folder / "für mich/bin/serve.bat").write_text("rem")
    (report := folder / "für mich/tuner-self-test.json").unlink()
    second = tune()
    assert second["trials"] == dict.fromkeys(first["trials"], 0) | {"reused": len(first["history"])}
    assert {one["kernel"] for one in second["accepted"]} >= {one["kernel"] for one in first["accepted"]}
    assert (mine.exists(), report.exists(), list(folder.glob("für mich/.tuner-*"))) == (True, False, [])
    assert stored.query(folder / "größe.db", "SELECT count(*) FROM running") == [(0,)]
