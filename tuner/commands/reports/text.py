"""Each command's result, for people."""

import itertools

from tuner.accept.logits import MARGIN, MAX_NMSE
from tuner.commands.reports import Report, figures
from tuner.core.problem import Problem
from tuner.core.result import Result, Runs
from tuner.llamacpp.model.estimate import Skipped, summary
from tuner.support.duration import spelled
from tuner.support.terminal import Json, line, table


def _model(name: str, stand_in: bool) -> str:
    return f"{name}{' (stand-in with random weights)' if stand_in else ''}"


def run(result: Result) -> None:
    for one in result.parts:
        _tuned(one)
    for warning in dict.fromkeys(text for one in (*result.other_devices, result) for text in one.warnings):
        line(f"Warning: {warning}")
    line(f"The tuned build is in {result.binaries}, and its source changes in {result.patch}.")
    line(f"The report is {result.report}.")
    line(f"Next: {result.next_command}")


def every_backend(runs: Runs) -> None:
    for result in runs.results.values():
        run(result)
    for name, why in runs.left_out.items():
        line(f"{name} was left out. {why}")
    rows = [(test, runs.faster[test], *map(figures.significant, own.values())) for test, own in runs.speeds.items()]
    table(["Test", "Faster"], [f"{name}, tuned t/s" for name in runs.results], rows)
    if len(runs.results) > 1:
        line(f"For your line, {runs.best} is ahead by the geometric mean. They were timed in separate runs.")
        line(f"Next: {runs.results[runs.best].next_command}")


def _tuned(result: Result) -> None:
    line(f"{_model(result.model, result.stand_in)} on {result.device} ({result.target})")
    rows = [
        (
            p.problem,
            p.solver or "not measured",
            p.calls,
            f"{p.share:.0%}",
            f"{p.stock_us:.1f}",
            f"{p.tuned_us:.1f}",
            f"{p.ratio:.2f}x",
            f"{p.workspace_bytes / 2**20:.0f}",
            "" if p.noise_floor is None else f"{p.noise_floor:.1%}",
        )
        for p in result.problems
    ]
    table(
        ["Problem, timed alone", "Solver"],
        ["Calls", "Share", "Stock us", "Tuned us", "Ratio", "Extra MiB", "Noise"],
        rows,
    )
    line(summary([Skipped(item.tensor, item.reason) for item in result.skipped]))
    line("Trials: " + ", ".join(f"{count} {outcome}" for outcome, count in result.trials.items()) + ".")
    for item in result.withdrawn:
        line(f"Withdrawn for {item.problem}: {item.reason}.")
    if not result.accepted:
        line("No config beat stock by the margin and beyond the noise, so stock stays.")
    nmse, bound = result.logits.nmse, result.logits.bound
    origin = f", as stock's own kernels differ by {bound / MARGIN:.1e}" if bound > MAX_NMSE else ""
    line(f"Logits agree with stock's: NMSE {nmse:.1e}; the bound is {bound:.1e}{origin}.")
    for test, speed in result.end_to_end.items():
        low, high = speed.ci
        line(
            f"End to end, {test}: {speed.stock:.1f} -> {speed.tuned:.1f} tokens/s, {speed.ratio:.3f}x "
            f"(95% interval {low:.3f} to {high:.3f}){': no significant change' if low <= 1 <= high else ''}."
        )
        if joules := speed.joules_per_token:
            line(f"The GPU's energy, {test}: {joules.stock:.3g} -> {joules.tuned:.3g} joules per token.")
    for deep in result.at_depth:
        speed = deep.speed
        line(
            f"At a depth of {deep.depth:,}, {deep.test}: {speed.stock:.1f} -> {speed.tuned:.1f} tokens/s, "
            f"{speed.ratio:.3f}x."
        )


def report(written: Report) -> None:
    rows = [
        [
            *(_model(run.model, run.stand_in), run.device, test),
            *(figures.significant(speed.stock), figures.significant(speed.tuned), figures.ratio(speed.ratio)),
            figures.interval(speed.ci),
        ]
        for run in written.runs
        for test, speed in run.end_to_end.items()
    ]
    if rows:
        table(["Model", "Device", "Test"], ["Stock t/s", "Tuned t/s", "Speed-up", "95% interval"], rows)
    line(f"Wrote {written.page}, and a table for a pull request in {written.table}.")


def plan(result: Json) -> None:
    model = _model(result["model"], result["stand_in"])
    line(f"{model} for {result['arch']} ({result['family']}), estimated from its header")
    main = [p for p in result["problems"] if p["batch"] in result["main_batches"]]
    rows = [
        (Problem.parse(p["key"]), p["batch"], p["calls"], f"{p['share']:.0%}", f"{p['candidates']:,}") for p in main
    ]
    table(["Problem"], ["Batch", "Calls", "Share of matmuls", "Candidates"], rows)
    if between := len(result["problems"]) - len(main):
        line(f"{between} more problems cover the batch sizes in between.")
    line(summary([Skipped(**item) for item in result["skipped"]]))
    _forecast(result)
    for warning in result["warnings"]:
        line(f"Warning: {warning}")
    if "kernels" in result:
        line(f"Compiled with {result['compiler']}, {result['selection']}. Nothing was run.")
        for key, kernels in itertools.groupby(result["kernels"], lambda kernel: kernel["problem"]):
            _kernels(Problem.parse(key), list(kernels))
    if "draft" in result:
        plan(result["draft"])


def _forecast(result: Json) -> None:
    read, memory = result["bytes_per_token"], result["memory_bytes"]
    beside = f", and {read['cpu'] / 1e9:.3g} GB on the CPU, which comes on top" if read["cpu"] else ""
    line(f"A token reads {read['device'] / 1e9:.3g} GB of weights on the device{beside}.")
    if ceiling := result["ceiling_tokens_per_second"]:
        bandwidth = result["bandwidth_bytes_per_second"] / 1e9
        line(f"At the {bandwidth:,.0f} GB/s of the {result['card']}, no kernel can pass {ceiling:,.0f} tokens/s.")
    weights, cache, host, available = (f"{(size or 0) / 2**30:.1f} GiB" for size in memory.values())
    line(
        f"The weights take {weights} and the context up to {cache}{f', of {available}' if memory['available'] else ''}."
        + (f" {host} stay on the CPU." if memory["cpu"] else "")
    )
    line(
        f"Once llama.cpp is built, a run of {result['trials']:,} trials takes about {spelled(result['seconds'])} here."
    )


def _kernels(problem: Problem, kernels: list[Json]) -> None:
    columns = {
        "Registers": "registers",
        "Shared bytes": "shared_bytes",
        "Scratch bytes": "scratch_bytes",
        "Waves/SIMD": "waves_per_simd",
    }
    rows = [
        (
            " ".join(f"{name}={value}" for name, value in kernel["config"].items())
            + (f"\nPruned: {kernel['pruned']}" if kernel["pruned"] else ""),
            *("" if kernel[name] is None else kernel[name] for name in columns.values()),
        )
        for kernel in kernels
    ]
    table([str(problem)], columns, rows)


def prepare(result: Json) -> None:
    line(f"Wrote {result['bundle']} ({result['bytes'] / 2**20:.0f} MiB) for {', '.join(result['archs'])}.")
    line(f"On the machine with the device: tuner run --bundle {result['bundle']} --model MODEL.gguf")


def synth(result: Json) -> None:
    line(f"Wrote {result['path']} ({result['bytes'] / 2**20:.0f} MiB), a stand-in with random weights.")


def doctor(result: Json) -> None:
    table(["Check", "Status", "Detail"], [], [(c["name"], c["status"], c["detail"]) for c in result["checks"]])
    if "report" in result:
        line(f"Wrote {result['report']}, which you can attach to a bug report. It holds no personal path.")
