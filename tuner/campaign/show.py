"""The JSON of campaigns and of the cache, for people."""

from collections.abc import Iterator

from tuner.duration import spelled
from tuner.problem import Problem
from tuner.terminal import Json, line, table


def status(result: Json) -> None:
    left = "" if result["seconds_left"] is None else f", {spelled(result['seconds_left'])} left"
    line(f"{result['file']}: {result['state']} ({spelled(result['spent_seconds'])} spent{left})")
    if result["state"] != "finished":
        line(f"Last: {result['activity']}")
    for target in result["targets"]:
        trials = ", ".join(f"{count} {outcome}" for outcome, count in target["trials"].items() if count) or "none"
        line(f"{target['device']} ({target['target']}). Trials: {trials}.")
        if result["state"] != "finished" and target["problems"]:
            rows = [(Problem.parse(p["key"]), p["trials"], f"{p['best_ratio']:.2f}x") for p in target["problems"]]
            table(["Problem"], ["Trials", "Best so far, unconfirmed"], rows)
        titles = ["Predicted", "Stock t/s", "Tuned t/s", "Measured", "95% interval"]
        table(["Model", "State", "Test"], titles, [row for model in target["models"] for row in _rows(model)])
        _remarks(target)
    for note in result["notes"]:
        line(note)
    if result["state"] == "interrupted":
        line("The same `tuner campaign` command goes on from there.")
    if result["report"]:
        line(f"The report is {result['report']}.")


def _rows(model: Json) -> Iterator[list[str]]:
    run = model["run"] or {}
    name = f"{run['model']}{' (stand-in)' * run['stand_in']}" if run else model["model"]
    if not model["predicted"]:
        yield [name, model["state"]]
    measured = iter(run.get("end_to_end", {}).items())
    for predicted_test, predicted in model["predicted"].items():
        test, found = next(measured, (predicted_test, None))
        figures = []
        if found:
            interval = " to ".join(f"{end:.3f}" for end in found["ci"])
            figures = [f"{found['stock']:.1f}", f"{found['tuned']:.1f}", f"{found['ratio']:.3f}x", interval]
        yield [name, model["state"], test, f"{predicted:.2f}x", *figures]


def _remarks(target: Json) -> None:
    runs = [model["run"] for model in target["models"] if model["run"]]
    for model in target["models"]:
        if model["reason"]:
            line(f"{model['model']} ({model['state']}): {model['reason']}")
    for run in runs:
        for warning in run["warnings"]:
            line(f"Warning for {run['model']}: {warning}")
    if runs:
        line(f"The tuned build is in {runs[0]['binaries']}, on {target['host']}.")


def dry_run(result: Json) -> None:
    for target in result["targets"]:
        line(f"{target['arch']}, {target['devices']} device{'s' * (target['devices'] > 1)}")
        table(["Model"], ["Problems"], [(model["model"], model["problems"]) for model in target["models"]])
        for model in target["models"]:
            line(model["reason"] or "")
        line(
            f"{target['problems']} different problems. About {target['trials']:,} trials in "
            f"{spelled(target['search_seconds'])}, and {spelled(target['check_seconds'])} for measuring and checking."
        )
    if result["limit_seconds"] is not None and result["seconds"] > result["limit_seconds"] + 1:
        line(f"That is more than the {spelled(result['limit_seconds'])} allowed, so some models may be left.")
    line(f"In all about {spelled(result['seconds'])}, by a rough estimate. A first build of llama.cpp comes on top.")


def cache(result: Json) -> None:
    if "freed_bytes" in result:
        line(f"Freed {result['freed_bytes'] / 1e6:,.0f} MB.")
    else:
        table(["Kind"], ["MB"], [(kind, f"{size / 1e6:,.0f}") for kind, size in result["kinds"].items()])
    line(f"{result['path']} holds {result['bytes'] / 1e6:,.0f} MB. Its cap is {result['max_bytes'] / 1e6:,.0f} MB.")
