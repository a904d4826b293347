"""What a campaign would do and about how long it would take, from the models' headers. It needs no device."""

from collections import Counter
from datetime import datetime
from typing import Any

from tuner.build import bundle
from tuner.commands import forecast
from tuner.commands.campaign.file import Campaign
from tuner.core.problem import Problem
from tuner.llamacpp.model import uses
from tuner.llamacpp.model.footprint import Footprint
from tuner.llamacpp.source import default
from tuner.session.session import Request
from tuner.support import duration
from tuner.support.errors import InputError, TunerError
from tuner.targets import hardware
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces import space as spaces


def estimated(campaign: Campaign) -> dict[str, Any]:
    options = campaign.options
    campaign.check_start()
    try:
        present = Counter(device.arch for device in campaign.present())
    except InputError:
        if not (options.arch or options.backend):
            raise
        present = Counter(hardware.select(options.arch, options.space, options.backend)[1][-1:])
    limits = [options.budget_seconds]
    if campaign.until:
        limits.append(duration.next_time(campaign.until, datetime.now()).timestamp() - datetime.now().timestamp())
    limit = min((max(seconds, 0) for seconds in limits if seconds is not None), default=None)
    targets = [_target(campaign, arch, devices, limit) for arch, devices in present.items()]
    return {"seconds": max(target["seconds"] for target in targets), "limit_seconds": limit, "targets": targets}


def _target(campaign: Campaign, arch: str, devices: int, limit: float | None) -> dict[str, Any]:
    options = campaign.options
    space = campaign.changed(spaces.select(arch, options.space)[0])
    backend = BACKENDS[space.backend]
    tree = bundle.unpack(options.bundle, arch).sdk if options.bundle else default.tree(options.llama_cpp)
    models, problems, checks = [], set[Problem](), 0.0
    for model in campaign.models.values():
        try:
            request = Request.of(model)
            uses.check(request.model, tree)
        except TunerError as error:
            models.append({"model": model.model, "problems": 0, "reason": str(error)})
            continue
        footprint = Footprint(request.model, tree, request.placement, not backend.last_resort)
        own = {problem: calls for problem, (calls, _) in forecast.dispatched(request, footprint, space)[0].items()}
        models.append({"model": model.model, "problems": len(own), "reason": None})
        problems |= set(own)
        checks += forecast.check_seconds(backend, len(request.batches.covering(backend.rungs)), own)
    models += [{"model": name, "problems": 0, "reason": reason} for name, reason in campaign.passed_over.items()]

    usual = sum(options.trials or space.solvers[s.name].trials for p in problems for s in space.solvers_for(p, tree))
    each = forecast.trial_seconds(backend)
    search = usual * each
    if limit is not None:
        search = max(min(search if options.trials else limit, limit - checks), 0)
    return {
        "arch": arch,
        "devices": devices,
        "models": models,
        "problems": len(problems),
        "trials": round(search / each),
        "search_seconds": search,
        "check_seconds": checks,
        "seconds": search + checks,
    }
