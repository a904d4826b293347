"""The YAML files that users write, read into pydantic models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from tuner.errors import InputError, unknown

_MAX_BYTES = 1 << 20
_MAX_VALUES = 20_000
_FAULTS_SHOWN = 3

M = TypeVar("M", bound=pydantic.BaseModel)


class Strict(pydantic.BaseModel):
    """A mapping that names a mistyped key, and the key that was probably meant."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in fields if isinstance(fields, Mapping) else ():
            if key not in known:
                raise ValueError(str(unknown("key", str(key), known)))
        return fields


class _Loader(yaml.SafeLoader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        before = self._values
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        # An alias counts as all that it stands for. One inside its own anchor has no size yet, and never ends.
        self._values += self._sizes.get(node, _MAX_VALUES) if is_alias else 1
        self._sizes.setdefault(node, self._values - before)
        if self._values > _MAX_VALUES:
            raise ValueError(f"it holds over {_MAX_VALUES:,} values, with those that aliases stand for")
        if isinstance(node, yaml.MappingNode) and not is_alias:
            _refuse_repeated_keys(node)
        return node

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 would read the time 7:30 as 450, and 016 as 14.
        if ":" in node.value:
            return str(node.value)
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if (name := str(key.value)) in lines:
            raise ValueError(f"the key {name!r} on line {line} is already on line {lines[name]}")
        lines[name] = line


def read(path: Path, kind: str) -> dict[str, Any]:
    """The file's top mapping. `kind` says in a message what it should be, such as "search space"."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"{path} is too large for a {kind}: the limit is 1 MiB.")
        fields = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{path} cannot be read as a {kind}: {where}{cause}.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} cannot be read as a {kind}: {error.reason}. Save it as UTF-8 text.") from None
    except (OSError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as a {kind}: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a {kind}: it must be a mapping, with lines such as `key: value`.")
    return fields


def validated(model: type[M], fields: Mapping[str, Any], complaint: str) -> M:
    """An error starts with `complaint`, and goes on to name the fields at fault."""
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}".removeprefix(": ")
            for fault in error.errors()[:_FAULTS_SHOWN]
        ]
        raise InputError(f"{complaint} {'; '.join(faults)}") from None
