"""A model with trained weights, on the CPU."""

import os
import shlex
import sys

import faulty
import pytest
import servers
import sessions
import smollm

from tuner.accept import together
from tuner.accept.logits import Reference
from tuner.core.ops.matmul.problem import Matmul
from tuner.search.limits import Limits
from tuner.session.run import run

SLOTS, PROMPT_TOKENS, NEW_TOKENS = 4, 32, 24
# A kernel may round otherwise than stock, which moves a logit by tenths. Counting leaves no choice that close.
COUNTS = [", ".join(map(str, range(first, first + 30))) for first in (11, 21, 31, 61)]
CLEAR_LEAD = 1.0

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="stock is slowed through LD_PRELOAD")


@pytest.fixture(scope="module")
def model():
    try:
        return smollm.model()
    except smollm.Unavailable as error:
        pytest.skip(str(error))


@linux_only
@pytest.mark.slow
def test_the_converted_model_knows_a_fact(model):
    chat = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    with servers.started([servers.built(), "-m", model, "-t", 1, "-c", 256]) as server:
        answer = server.ask("/completion", prompt=chat, n_predict=12, temperature=0)
    assert "Paris" in answer["content"]


@pytest.mark.timed
@pytest.mark.slow
def test_logits_agree_with_verified_configs_whatever_their_gain(model, tmp_path, monkeypatch):
    sessions.keep_weights_warm(monkeypatch)
    file, flags = os.environ.get("TUNER_TEST_MODEL", str(model)), ("--no-repack", "-t", "1")
    with sessions.opened(sessions.options("cpu", tmp_path, model=file, tools=(), llama_flags=flags)) as opened:
        session, workload = opened.session, opened.workload
        findings = session.searcher.search(workload.jobs, Limits(8))
        assert findings.counts["ok"] == findings.counts.total()
        [stepper] = workload.steppers(session.worker)
        reference = Reference(stepper)
        for pick in (0, -1):
            kernels = [
                session.builder.kernel(p, found[pick].solver, found[pick].config)
                for p, found in findings.passed.items()
            ]
            contents = dict(zip(findings.passed, session.builder.loadables(kernels), strict=True))
            assert (
                together.missed(stepper, contents, {problem: kernel.name for problem, kernel in contents.items()})
                is None
            )
            logits = reference.compare(stepper, contents)
            print(f"{', '.join(map(str, contents))}: {logits}")
            assert logits.agree


@pytest.mark.timed
@linux_only
@pytest.mark.slow
def test_the_delivered_server_answers_concurrent_requests_with_stocks_tokens(model, tmp_path, monkeypatch):
    line = ["llama-server", "-m", str(model), "-np", str(SLOTS), "--no-repack", "-t", "1", "-c", "8192"]
    options = sessions.options("cpu", tmp_path, str(SLOTS), trials=1, llama_flags=line, **servers.QUICK_BUILD)
    with monkeypatch.context() as patch:
        # So that there is something to accept on any CPU.
        patch.setenv("LD_PRELOAD", faulty.preloadable("slow-large-stock", tmp_path))
        sessions.keep_weights_warm(patch)
        result = run(options).to_json()
    assert list(result["end_to_end"]) == [f"tg@{SLOTS}"]
    accepted = {(Matmul.from_key(problem["key"]).tuned_at, problem["kernel"]) for problem in result["accepted"]}
    # A layer has four shapes, and then there is the output matrix.
    assert [problem["batch"] for problem in result["accepted"]] == [SLOTS] * 5

    def served(switch):
        """The answers, and the tuned kernels that ran."""
        with servers.started(shlex.split(result["next_command"]), switch) as server:
            on_starting = server.dispatched()
            prompts = [server.ask("/tokenize", content=text)["tokens"][:PROMPT_TOKENS] for text in COUNTS]
            greedy = {"n_predict": NEW_TOKENS, "temperature": 0, "n_probs": 2, "return_tokens": True}
            answers = server.in_the_same_steps([{"prompt": p, "cache_prompt": False, **greedy} for p in prompts])
        ran = server.dispatched() - on_starting
        # All prompts took one step, and no step lacked a request.
        assert {Matmul.from_key(key).batch for key, _ in ran} == {SLOTS * PROMPT_TOKENS, SLOTS}
        return answers, {(Matmul.from_key(key), kernel) for key, kernel in ran if kernel != "stock"}

    (stock, stock_hits), (tuned, hits) = served("off"), served("on")
    assert (stock_hits, hits) == (set(), accepted)
    for count, theirs, ours in zip(COUNTS, stock, tuned, strict=True):
        assert count.startswith(theirs["prompt"] + theirs["content"])
        choices = [step["top_logprobs"] for step in theirs["completion_probabilities"]]
        assert min(first["logprob"] - second["logprob"] for first, second in choices) > CLEAR_LEAD
        assert (len(ours["tokens"]), ours["tokens"]) == (NEW_TOKENS, theirs["tokens"])
        # On x86-64 these kernels sum in stock's order, and then the same steps give the same bits.
        if result["logits"]["nmse"] == 0:
            assert ours["completion_probabilities"] == theirs["completion_probabilities"]
