"""The experts that a GPU's model keeps on the CPU. They are tuned with the rest of it on the GPU, as it is served."""

import dataclasses

from tuner.core.result import Result
from tuner.llamacpp.batches import Batches
from tuner.session import deciding, delivery, start
from tuner.session.budget import Budget
from tuner.session.options import Options
from tuner.session.session import MeasuredModel, Request, Session
from tuner.support import output, paths, progress
from tuner.support.errors import MachineFault, TunerError


def tuned(gpu: Session, model: MeasuredModel, options: Options, budget: Budget, share: float) -> Result | None:
    """Its records are checked in a build of their own, and stored. The GPU's delivery then takes them in."""
    progress.say("Tuning the experts that stay on the CPU")
    # There may be room for only one copy of the model.
    gpu.worker.stop()
    placed = model.workload.served.placement
    placed = dataclasses.replace(placed, devices=placed.devices or (gpu.device.ggml_name,))
    request = Request(model.model, placed, Batches(model.workload.cpu_batches, listed=True), model.workload.brief)
    try:
        with (
            start.on_the_host(gpu, options).session(gpu.store.database) as session,
            session.measured(request) as measured,
            output.scratch_folder(paths.cache("base")) as scratch,
        ):
            own, times = budget.shared_out(measured, share)
            served = deciding.to_deliver(session, own, options)
            decision = deciding.decided(session, own.workload, options, times, {})
            [result] = delivery.Delivery(session, scratch, budget.end, False).of(decision, {"": served}).values()
    except MachineFault:
        raise
    except TunerError as error:
        gpu.warnings.append(f"The experts on the CPU were not tuned. {error}")
        return None
    return result.model_copy(update=dict.fromkeys(("binaries", "patch", "next_command")))
