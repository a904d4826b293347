"""A llama-server command line as a user has it, sorted into its model, its placement and the rest."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath

from tuner.llamacpp import placement, sharing, speculation
from tuner.llamacpp.sharing import Sharing
from tuner.llamacpp.source.arguments import Argument
from tuner.llamacpp.speculation import Speculation
from tuner.support.errors import InputError

_FILE, _REPOSITORY, _REPOSITORY_FILE = "--model", "--hf-repo", "--hf-file"
_MODEL_FLAGS = {
    **dict.fromkeys(("-m", _FILE), _FILE),
    **dict.fromkeys(("-hf", "-hfr", _REPOSITORY), _REPOSITORY),
    **dict.fromkeys(("-hff", _REPOSITORY_FILE), _REPOSITORY_FILE),
}
_Arguments = Callable[[], Mapping[str, Argument]]


@dataclass
class ServerLine:
    """Flags that are passed over are kept by name alone, since their values may be keys or tokens."""

    flags: list[str] = field(default_factory=list)
    """Those that `placement.parse` takes."""
    speculation: Speculation = field(default_factory=Speculation)
    sharing: Sharing = field(default_factory=Sharing)
    passed_over: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """The environment variables that were taken."""
    source: dict[str, str] = field(default_factory=dict)

    @property
    def model(self) -> str | None:
        """As --model would name it. As in llama.cpp, a repository takes the place of -m."""
        if not (repository := self.source.get(_REPOSITORY)):
            return self.source.get(_FILE)
        file = self.source.get(_REPOSITORY_FILE)
        return f"hf:{repository.partition(':')[0]}/{file}" if file else f"hf:{repository}"

    @property
    def beyond_placement(self) -> bool:
        return bool(self.speculation.given or self.passed_over or self.sharing != Sharing())


def read(words: Sequence[str], environment: Mapping[str, str], arguments: _Arguments) -> ServerLine:
    """`arguments` may have to fetch llama.cpp's source, so it is only called for what the tuner does not know."""
    line, arguments, left = ServerLine(), functools.cache(arguments), list(words)
    if left and PureWindowsPath(left[0]).stem.startswith("llama-") and not placement.is_flag(left[0]):
        del left[0]
    while left:
        word = left.pop(0)
        name, equals, value = word.partition("=")
        name = placement.spelled(name)
        if placement.takes(name):
            line.flags.append(word)
            while left and not placement.is_flag(left[0]):
                line.flags.append(left.pop(0))
        elif name in _MODEL_FLAGS:
            line.source[_MODEL_FLAGS[name]] = value if equals else _values(name, 1, left)[0]
        else:
            placement.refuse_a_stray(name)
            if not (argument := arguments().get(name)):
                raise InputError(f"This llama.cpp has no flag {name}, so its server would refuse the line.")
            _sort(line, name, argument, [value] if equals else _values(name, argument.values, left))
    if any(variable.startswith("LLAMA_ARG_") for variable in environment):
        _put_ahead(line, environment, arguments())
    return line


def _values(name: str, count: int, left: list[str]) -> list[str]:
    if len(left) < count:
        raise InputError(f"llama.cpp's {name} lacks a value.")
    return [left.pop(0) for _ in range(count)]


def _sort(line: ServerLine, name: str, argument: Argument, values: Sequence[str]) -> None:
    if name == "--rpc":
        raise InputError("--rpc brings another machine's devices. Leave it out, and tune those on that machine.")
    if "model" in argument.touches:
        raise InputError(f"The tuner cannot follow {name} to a model. Name it with -m or -hf, and spell out its flags.")
    if known := speculation.follows(argument.names):
        line.speculation.given.append((known, list(values)))
    elif set(argument.names) & set(sharing.FLAGS):
        line.sharing = line.sharing.with_flag(argument.names, values[0])
    else:
        line.passed_over.append(name)


def _put_ahead(line: ServerLine, environment: Mapping[str, str], arguments: Mapping[str, Argument]) -> None:
    """As in llama.cpp, the line has the last word."""
    flags, has_model, shared = [], bool(line.source), Sharing()
    for variable, words in _from_environment(environment, arguments):
        if placement.takes(words[0]):
            try:
                placement.parse(words)
            except InputError as error:
                raise InputError(f"{variable}: {error}") from None
            flags += words
            line.variables.append(variable)
        elif words[0] in _MODEL_FLAGS and not has_model:
            line.source[_MODEL_FLAGS[words[0]]] = words[1]
            line.variables.append(variable)
        elif known := speculation.follows(arguments[words[0]].names):
            line.speculation.given.insert(0, (known, words[1:]))
            line.variables.append(variable)
        elif set(names := arguments[words[0]].names) & set(sharing.FLAGS):
            shared = shared.with_flag(names, words[1])
            line.variables.append(variable)
    line.flags[:0] = flags
    line.sharing = replace(shared, **{name: own for name, own in vars(line.sharing).items() if own not in (None, ())})


def _from_environment(
    environment: Mapping[str, str], arguments: Mapping[str, Argument]
) -> Iterator[tuple[str, list[str]]]:
    for argument in dict.fromkeys(arguments.values()):
        if not (variable := argument.variable):
            continue
        denial = variable.replace("LLAMA_ARG_", "LLAMA_ARG_NO_")
        if argument.negations and denial in environment:
            yield denial, [argument.negations[0]]
        elif (value := environment.get(variable)) is None:
            continue
        elif argument.values:
            yield variable, [argument.names[0], value]
        elif placement.SWITCH.get(value):
            yield variable, [argument.names[0]]
        elif argument.negations:
            yield variable, [argument.negations[0]]
