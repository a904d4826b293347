import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from traces import TUNED, Kernel, generation, prompt, saved, trace

from tuner.commands import analyze, reports
from tuner.commands import report as saved_runs
from tuner.commands.reports import findings, markdown
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.result import Result
from tuner.support.errors import InputError

HOSTILE = "<script>console.error(1)</script>\"'><img src=x onerror=console.error(2)>|`@all $\\frac$ {{7*7}}"
VECTOR, MATRIX = Matmul("q4_K", 4096, 4096).key, Matmul("q4_K", 4096, 4096).at(512).key
CHROMIUM = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"])), None)


def tried(nwarps, unroll, time_us, outcome="ok", detail=""):
    config = {"nwarps": nwarps, "unroll": unroll}
    fields = {"outcome": outcome, "detail": detail, "time_us": time_us, "stock_us": 12}
    return {"key": VECTOR, "solver": "mmvq", "config": config, **fields}


def first_release(name="model.gguf"):
    """The fields that every run has had."""
    common = {"calls": 32, "share": 0.4, "noise_floor": 0.01}
    config = {"nwarps": 4, "unroll": 2}
    return {
        **{"model": name, "stand_in": True, "device": "H100", "target": "cuda-sm_90-132", "warnings": []},
        "problems": [
            {"key": VECTOR, "solver": "mmvq", "config": config, "stock_us": 12, "tuned_us": 6, **common},
            {"key": MATRIX, "solver": "stock", "config": {}, "stock_us": 100, "tuned_us": 100, **common},
        ],
        "end_to_end": {
            "tg128": {"stock": 200, "tuned": 300, "ratio": 1.5, "ci": [1.49, 1.51]},
            "pp512": {"stock": 9000, "tuned": 9100, "ratio": 1.01, "ci": [0.99, 1.02]},
        },
        **{"trials": {"ok": 4, "wrong": 1, "failed": 0}, "logits": {"nmse": 1e-4, "bound": 1e-3}},
        **{"skipped": [], "withdrawn": []},
    }


def full(text="plain"):
    run = first_release(f"{text}.gguf")
    run["problems"][0] |= {"weight_bytes": 10**7, "neighbour_us": 2, "launches": [{"name": text, "grid_x": 512}]}
    run["problems"][0] |= {"counters": {"dram_bytes": 1.02e7, "cache_hit_rate": None}}
    run["end_to_end"]["tg128"]["joules_per_token"] = {"stock": 1.8, "tuned": 1.3}
    history = [tried(1, 1, 24), tried(4, 1, 8), tried(8, 1, 1, "wrong", f"row 7 is off, {text}"), tried(4, 2, 6)]
    return run | {
        **{"device": text, "warnings": [f"warned, {text}"], "bandwidth_bytes_per_second": 3.125e12},
        "history": [*history, tried(1, 2, 12), tried(16, 4, None, "pruned", "it spills")],
        "breakdown": {"tg128": {"stock": {"MMVQ": 4e6, "norm": 1e6}, "tuned": {"MMVQ": 2.3e6, "norm": 1e6}}},
        "at_depth": [
            {"test": "tg", "depth": 4096, "speed": {"stock": 100, "tuned": 125, "ratio": 1.25, "ci": [1.2, 1.3]}}
        ],
        "decisions": [{"key": VECTOR, "decision": "it gets little of the budget", "reason": f"near the limit, {text}"}],
        "withdrawn": [{"key": MATRIX, "reason": f"logits differ, {text}"}],
        "skipped": [{"tensor": f"blk.0.{text}", "reason": f"unknown type, {text}"}],
    }


def read(*runs):
    return [Result.from_json(run, "run.json") for run in runs]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def page_of(results, remarks=()):
    return Page(reports.write(read(*results), Path("out"), remarks).page.read_text(encoding="utf-8"))


def test_the_figures_of_a_problem():
    vector, matrix = (found for [found] in findings.by_test(*read(full())).values())
    assert [vector.share_of_limit(us) for us in (10, 4)] == pytest.approx([0.32, 0.8])
    assert (vector.teraflops, matrix.teraflops) == (None, pytest.approx(171.8, abs=0.1))
    # The wrong config was the fastest, and counts nowhere.
    assert vector.progress == [1, 1, 1.5, 1.5, 2, 2, 2]
    effects = [(name, [(v.value, v.best) for v in levels]) for name, levels in vector.effects["mmvq"].items()]
    assert effects == [("nwarps", [(1, 1), (4, 2)]), ("unroll", [(1, 1.5), (2, 2)])]


def test_a_steps_limit_and_the_speeds_by_depth():
    [run] = read(full())
    tests = findings.by_test(run)
    assert (findings.limit_ns(tests["tg"]), findings.limit_ns(tests["pp512"])) == (pytest.approx(32 * 3200), None)
    assert {depth: speed.ratio for depth, speed in findings.by_depth(run)["tg"].items()} == {0: 1.5, 4096: 1.25}
    assert "`tg at a depth of 4,096` | 100 | 125 | **1.25x**" in markdown.of([run])


def test_the_page_tells_the_result_and_every_rejection():
    page = page_of([full()], ["A GPU was lost."])
    for expected in (
        *("A GPU was lost.", "200 → 300 tokens/s", "1.80 → 1.30 joules", "stand-in with random weights", "27% → 53%"),
        *("no significant change", "row 7 is off", "it spills", "logits differ", "unknown type", "near the limit"),
        *("3.30 ms", "10.2 MB", "warned", "| `tg128` | 200 | 300 | **1.50x** | 1.490 to 1.510 |"),
    ):
        assert expected in page.text
    assert "svg" in page.tags


def test_a_run_of_the_first_release_and_no_run_at_all_have_a_page():
    assert "Stock stays for q4_K 4096x4096 batch 512" in page_of([first_release()]).text
    assert "The disk is full." in page_of([], ["The disk is full."]).text


@pytest.fixture(scope="module")
def hostile_pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    named = [Kernel("<script>", 900_000), Kernel(HOSTILE, 800_000, 1)]
    before = trace(folder / "a&lt;.csv", [*prompt(2), *generation(9), *named], head={"device": HOSTILE})
    after = trace(folder / "b.csv", [*prompt(2), *generation(9, [TUNED]), *named])
    row = {"model_type": HOSTILE, "n_prompt": 0, "n_gen": 128, "avg_ts": 10, "stddev_ts": 1}
    bench = saved(folder / "bench.json", json.dumps(row))
    analyze.analyze(before, analyze.Known("sm_90", 132), folder / "analysis.html")
    analyze.compare(before, after, 0.03, page=folder / "traces.html")
    analyze.compare(bench, bench, 0.03, page=folder / "benches.html")
    reports.write(read(full(HOSTILE), first_release()), folder, [HOSTILE])
    return folder


PAGES = ["report.html", "analysis.html", "traces.html", "benches.html"]


def assert_only_text(page):
    assert HOSTILE[:70] in page.text
    assert not page.tags & {"script", "img", "iframe"}
    assert not [name for name, _ in page.attributes if name.startswith("on")]


@pytest.mark.parametrize("name", PAGES)
def test_names_stay_text_and_the_page_loads_nothing(hostile_pages, name):
    html = (hostile_pages / name).read_text(encoding="utf-8")
    assert_only_text(page := Page(html))
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(link.startswith(("#", "data:")) for link in links + re.findall(r"url\((.*?)\)", html))


def test_names_stay_text_in_the_markdown(hostile_pages):
    html = MarkdownIt("commonmark").enable("table").render((hostile_pages / "report.md").read_text(encoding="utf-8"))
    assert_only_text(Page(html))
    assert {row.count("<td") for row in html.partition("</table>")[0].split("<tr>")[2:]} == {7}


def opened(path):
    """The page as the browser has built it, and what it wrote to the console."""
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr", "--dump-dom"]
    flags += [f"--user-data-dir={Path('profile').absolute()}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    shown = subprocess.run([CHROMIUM, *flags, path.absolute().as_uri()], capture_output=True, timeout=120, check=True)
    return Page(shown.stdout.decode()), [line for line in shown.stderr.decode().splitlines() if ":CONSOLE" in line]


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed (Debian: chromium-headless-shell).")
def test_the_pages_open_offline_in_chromium_with_no_console_error(hostile_pages):
    for name in PAGES:
        page, console = opened(hostile_pages / name)
        assert console == []
        assert_only_text(page)
    # The check can fail, and the page's policy would stop a script that got in.
    html = (hostile_pages / "report.html").read_text(encoding="utf-8")
    [error] = opened(saved("broken.html", html.replace("<main>", "<main><script>1</script>")))[1]
    assert "Content Security Policy" in error


def test_the_command_puts_runs_side_by_side(cli):
    Path("tuned").mkdir()
    saved("tuned/run.json", json.dumps(full("q4")))
    saved("q8.json", json.dumps(first_release("q8.gguf")).encode("utf-16"))
    assert saved_runs.report([Path("tuned")], None).page == Path("tuned/report.html")
    shown = cli("report", "tuned", "q8.json", "-o", "both")
    assert (shown.returncode, "q4.gguf" in shown.stdout, "q8.gguf" in shown.stdout) == (0, True, True)
    assert re.search(
        "Side by side.*tg128.*q4.gguf.*q8.gguf.*pp512", Page(Path("both/report.html").read_text("utf-8")).text
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(full())[:-9], "not the JSON of a run"),
        ("[]", "not what `tuner run --json` prints"),
        (json.dumps(full() | {"format": 99}), "newer tuner"),
        (json.dumps(full()).replace('"tuned_us": 6', '"tuned_us": 0'), r"problems\.0\.tuned_us"),
        (json.dumps(full()).replace(VECTOR, "x"), "not a problem key"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_a_bad_run_is_refused_and_nothing_is_written(content, cause):
    with pytest.raises(InputError, match=f"run.json.*{cause}"):
        saved_runs.report([saved("run.json", content)], None)
    assert not Path("report.html").exists()
