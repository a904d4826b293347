"""Options that follow the user's own server line."""

import dataclasses
import os
from pathlib import Path

from tuner.build import bundle
from tuner.llamacpp import placement, server_line
from tuner.llamacpp.batches import Batches
from tuner.llamacpp.source import arguments, default
from tuner.llamacpp.source.tree import Tree
from tuner.llamacpp.speculation import Speculation
from tuner.session.options import Options
from tuner.support import progress
from tuner.support.errors import InputError


def followed(options: Options) -> tuple[Options, Options | None]:
    """With the line's model, and only its flags for placement; and the same for its draft model."""
    environment = dict(os.environ)
    if options.model:
        for variable in ("LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO", "LLAMA_ARG_HF_FILE"):
            environment.pop(variable, None)
    line = server_line.read(options.llama_flags, environment, lambda: arguments.by_name(_tree(options)))
    if options.model and line.model and _whole(options.model) != _whole(line.model):
        raise InputError(f"--model names {options.model}, and the flags after `--` {line.model}. Give one.")
    model = options.model or line.model
    if not model and line.beyond_placement:
        raise InputError("The flags after `--` name no model. Add -m, -hf or --model.")
    if line.variables:
        progress.say(f"Taken from the environment: {', '.join(line.variables)}.")
    if line.passed_over:
        progress.say(f"Not needed for tuning, but keep them when you serve: {' '.join(line.passed_over)}.")
    drafted = line.speculation.drafted
    main = dataclasses.replace(options, model=model, llama_flags=line.flags, drafted=drafted, sharing=line.sharing)
    return main, _draft(main, line.speculation) if line.speculation.model else None


def _draft(main: Options, speculation: Speculation) -> Options:
    """It shares the server's slots, context and threads, and drafts a token at a time."""
    placed = placement.parse(main.llama_flags, main.ubatch)
    shared = {"-c": placed.context, "-b": placed.batch, "-ub": placed.ubatch, "-np": placed.slots, "-t": placed.threads}
    flags = [word for name, value in shared.items() if value is not None for word in (name, str(value))]
    flags += [*([] if placed.repack else ["--no-repack"]), *["--swa-full"] * placed.full_windows, *speculation.flags]
    sizes = ",".join(map(str, Batches.of(None, dataclasses.replace(placed, drafted=0)).main))
    return dataclasses.replace(
        main, model=speculation.model, llama_flags=flags, batches=main.batches or sizes, ubatch=None, drafted=0
    )


def _whole(model: str) -> Path:
    return Path(model).expanduser().resolve()


def _tree(options: Options) -> Tree:
    if not options.bundle:
        return default.tree(options.llama_cpp)
    device, _ = options.chosen()
    return bundle.unpack(options.bundle, device.arch).sdk
