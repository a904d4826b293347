"""Server lines of the kinds that people post, against the default llama.cpp's own flags."""

import dataclasses
import json
import re
import shlex

import pytest

from tuner.llamacpp import placement, server_line
from tuner.llamacpp.batches import Batches, floor
from tuner.llamacpp.model import hub, resolve
from tuner.llamacpp.source import arguments
from tuner.session import serving
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support.errors import InputError
from tuner.targets.backends.cuda import CUDA


@pytest.fixture(scope="module")
def known(tree):
    return arguments.by_name(tree)


@pytest.fixture
def read(known):
    return lambda text, **environment: server_line.read(shlex.split(text), environment, lambda: known)


def test_every_declared_flag_is_read_with_its_count_of_values(tree, known):
    declared = re.findall(r'add_opt\(common_arg\(\s*(?://.*\s*)*\{\s*"(-[\w.-]+)"', tree.read(arguments.FILE))
    assert len(declared) > 300
    assert set(declared) <= known.keys()
    counts = {
        "--jinja": 0,
        "--no-webui": 0,
        "--metrics": 0,
        "--port": 1,
        "--temp": 1,
        "--control-vector-layer-range": 2,
    }
    assert {name: known[name].values for name in counts} == counts


# Each with its model, its placement and the batch sizes of most of its steps.
LINES = [
    ("llama-server -m a.gguf --host 127.0.0.1 --port 8080 -c 8192 -ngl 99", "a.gguf", "-c 8192 -ngl 99", [1, 512]),
    ("./build/bin/llama-server -hf o/r-GGUF:UD-Q4_K_XL --jinja -fa on", "hf:o/r-GGUF:UD-Q4_K_XL", "-fa on", [1, 512]),
    (r"'C:\llama\llama-server.exe' --model 'D:\my ai\a.gguf' -fa -np 1", r"D:\my ai\a.gguf", "-fa -np 1", [1, 512]),
    ("-hf o/r -c 0 -ub 2048 -b 2048 --n-cpu-moe 12", "hf:o/r", "-c 0 -ub 2048 -b 2048 --n-cpu-moe 12", [1, 2048]),
    ("-m a.gguf -md d.gguf --spec-draft-n-max 8 -ngld 99 -sm none", "a.gguf", "", [1, 9, 512]),
    ("-m a.gguf -np 4 -cb -kvu -ctk q8_0 -ctv q8_0 --metrics", "a.gguf", "-np 4 -ctk q8_0 -ctv q8_0", [1, 4, 512]),
    ("-m a.gguf --temp 0.6 --top-k 20 --min-p 0 --seed -1 -n -1 -ncffn 8", "a.gguf", "-ncffn 8", [1, 512]),
    ("""-m a.gguf --chat-template-kwargs '{"a": "b=c"}' -ot exps=CPU""", "a.gguf", "-ot exps=CPU", [1, 512]),
    ("--hf-repo o/r --hf-file x/a.gguf --alias -t -tb 16 -t 8 --no-webui", "hf:o/r/x/a.gguf", "-t 8", [1, 512]),
    ("--model=a.gguf --mmproj p.gguf --ctx_size=64 --parallel 2", "a.gguf", "--ctx_size=64 --parallel 2", [1, 2, 64]),
    ("-hf o/r:Q4_K_M --spec-type draft-mtp --spec-draft-n-max 2 -np 4", "hf:o/r:Q4_K_M", "-np 4", [1, 3, 12, 512]),
    ("-m a.gguf --spec-type ngram-mod -np -1", "a.gguf", "-np -1", [1, 512]),
]


@pytest.mark.parametrize(("text", "model", "flags", "batches"), LINES)
def test_a_line_gives_its_model_placement_and_batches(text, model, flags, batches):
    main, draft = serving.followed(Options(llama_flags=shlex.split(text)))
    assert (main.model, main.llama_flags, batches_of(main)) == (model, flags.split(), batches)
    assert (draft and draft.model) == ("d.gguf" if "-md" in text else None)


def batches_of(options):
    placed = dataclasses.replace(placement.parse(options.llama_flags), drafted=options.drafted)
    return Batches.of(options.batches, placed).main


def test_a_draft_model_has_its_own_placement_and_the_servers_slots():
    line = "-m a.gguf -ngl 20 -ctk q8_0 -np 4 -ub 256 -hfd o/small:Q8_0 -ngld 99 -ctvd q4_0"
    main, draft = serving.followed(Options(llama_flags=line.split()))
    placed = placement.parse(draft.llama_flags)
    assert (draft.model, placed.gpu_layers, placed.cache_k, placed.cache_v) == ("hf:o/small:Q8_0", 99, "f16", "q4_0")
    assert (batches_of(main), batches_of(draft)) == ([1, 4, 16, 256], [1, 4, 256])


@pytest.mark.parametrize(
    ("model", "flags", "slots"),
    [
        ("llama3-8b-q4_k_m", "", 16),
        ("qwen3-30b-a3b-q4_k_m", "-ub 16", 8),
        ("llama3-8b-q4_k_m", "-np 2", 2),
        ("qwen3.5-9b-q4_k_m", "", 4),
        ("gpt-oss-20b-mxfp4", "", 4),
    ],
)
def test_a_gpu_run_takes_more_than_the_servers_slots_only_where_they_cost_no_memory(model, flags, slots):
    placed = placement.parse(flags.split(), None)
    request = Request(resolve.resolve(f"synth:{model}"), placed, Batches.of(None, placed))
    assert request.served_on(CUDA, placed).slots == slots


def test_every_size_up_to_the_largest_lies_in_the_range_of_one_that_is_tuned():
    tuned = Batches.of(None, dataclasses.replace(placement.parse(["-np", "3"]), drafted=4)).covering(CUDA.rungs)
    reached = {size for batch in tuned for size in range(floor(batch, tuned) + 1, batch + 1)}
    assert (tuned[:6], {1, *reached}) == ([1, 2, 4, 5, 8, 15], set(range(1, 513)))
    assert Batches.of("1,512", placement.parse([])).covering(CUDA.rungs) == [1, 512]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "Use -sm layer") for text in ("-sm row", "--split-mode=tensor")),
        *((f"-ts {shares}", "proportions") for shares in ("3:1", "1,nan", "-1,2", ",", "1," * 17)),
        ("-mg first", "whole number"),
        ("--rpc host:1", "another machine"),
        *((text, "cannot follow") for text in ("--gpt-oss-20b-default", "-mu URL", "-dr a/b")),
        ("--port", "--port lacks a value"),
        ("-m", "-m lacks a value"),
        ("--jinja on", "'on' is neither"),
        ("--ctx 64", "no flag --ctx"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_cause(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_placement_and_model_flags_need_no_source():
    line = server_line.read(["-m", "a.gguf", "-ngl", "-1"], {"PATH": ""}, pytest.fail)
    assert (line.model, line.flags) == ("a.gguf", ["-ngl", "-1"])


def test_the_environment_counts_and_the_line_has_the_last_word(read):
    given = {"MODEL": "e.gguf", "CTX_SIZE": "64", "UBATCH": "32", "NO_KV_OFFLOAD": "", "REPACK": "0", "CPU_MOE": "off"}
    environment = {f"LLAMA_ARG_{name}": value for name, value in (given | {"MAIN_GPU": "0"}).items()}
    line = read("-c 128", **environment)
    placed = placement.parse(line.flags)
    assert (line.model, placed.context, placed.ubatch, placed.overrides) == ("e.gguf", 128, 32, ())
    assert (placed.offload_cache, placed.repack) == (False, False)
    assert read("-hf o/r", **environment).model == "hf:o/r"
    with pytest.raises(InputError, match=r"LLAMA_ARG_CTX_SIZE: .* not '4k'"):
        read("", LLAMA_ARG_CTX_SIZE="4k")


def test_a_line_never_tunes_another_model_than_it_means(monkeypatch):
    with pytest.raises(InputError, match="Give one"):
        serving.followed(Options(model="a.gguf", llama_flags=["-m", "b.gguf"]))
    with pytest.raises(InputError, match="name no model"):
        serving.followed(Options(llama_flags=["--models-dir", "all"]))
    assert serving.followed(Options(model="a.gguf", llama_flags=["-m", "./a.gguf"]))[0].model == "a.gguf"
    monkeypatch.setenv("LLAMA_ARG_MODEL", "e.gguf")
    assert [serving.followed(Options(model=given))[0].model for given in (None, "a.gguf")] == ["e.gguf", "a.gguf"]


SIZES = {1, 2, 4, 8, 16, 32, 64}


def test_plan_follows_a_line_and_repeats_none_of_its_secrets(cli, tiny):
    line = ["llama-server", "-m", tiny, "-ub", "64", "-np", "4", "-md", tiny, "--api-key", "s3cret"]
    done = cli("plan", "--arch", "hopper", "--json", "--", *line)
    result = json.loads(done.stdout)
    assert (result["model"], {problem["batch"] for problem in result["problems"]}) == (tiny.name, SIZES)
    assert (result["main_batches"], result["draft"]["main_batches"]) == ([1, 4, 16, 64], [1, 4, 64])
    assert "--api-key" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


FILES = [
    "mtp-m-Q8_0.gguf",
    "mmproj-F16.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q8_0.gguf",
    "Q2_K/m-Q2_K-00001-of-00002.gguf",
]


@pytest.mark.parametrize(("quant", "index"), [(None, 4), ("f16", 3), ("BF16", 2), ("Q2_K", 5)])
def test_a_quant_names_the_file_that_llama_cpp_would_serve(quant, index):
    assert hub.chosen(FILES, quant) == FILES[index]


def test_a_quant_that_is_not_there_is_answered_with_those_that_are():
    with pytest.raises(InputError, match=r"no Q8, only m-BF16\.gguf"):
        hub.chosen(FILES, "Q8")
