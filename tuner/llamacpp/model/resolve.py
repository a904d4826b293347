"""What --model names: a file, a name on Hugging Face, or synth:NAME."""

from dataclasses import dataclass
from pathlib import Path

from tuner.llamacpp.model import header, hub, standins, synth
from tuner.llamacpp.model.header import Header, Tensor
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, progress
from tuner.support.errors import InputError

_PROJECTOR = "a vision or audio projector (llama.cpp's --mmproj)"
# By general.type and, in files from before that key, by general.architecture.
_COMPANIONS = {
    "mmproj": _PROJECTOR,
    "clip": _PROJECTOR,
    "adapter": "a LoRA adapter",
    "imatrix": "an importance matrix for quantizing",
    "controlvector": "a control vector",
}
_STATE_KEYS = "ssm.", "kda.", "wkv.", "shortconv.", "attention.sliding_window"
# llama.cpp gives these a window though their files have no key for it.
_WINDOWED = "llama4", "exaone4", "exaone-moe", "gemma2"


class NotAModel(InputError):
    """A sound GGUF that only goes with a model."""


@dataclass(frozen=True)
class Model:
    """A model whose header has been checked. A stand-in's weights are only written when they are needed."""

    name: str
    metadata: dict[str, object]
    tensors: list[Tensor]
    stand_in: str | None
    _file: Header | None

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    @property
    def label(self) -> str:
        return f"{self.name} (stand-in with random weights)" if self.stand_in else self.name

    @property
    def toy(self) -> bool:
        return self.stand_in in standins.STAND_INS and standins.STAND_INS[self.stand_in].toy

    @property
    def stateful(self) -> bool:
        """Whether each slot takes memory of its own, for a recurrent state or a sliding window."""
        keys = tuple(f"{self.architecture}.{key}" for key in _STATE_KEYS)
        return self.architecture in _WINDOWED or any(key.startswith(keys) for key in self.metadata)

    def count(self, key: str, layer: int = 0) -> int:
        """One of the architecture's keys, which may have a value for each layer. 0 if it is absent."""
        value = self.metadata.get(f"{self.architecture}.{key}")
        if isinstance(value, tuple) and layer < len(value):
            value = value[layer]
        return value if isinstance(value, int) else 0

    def check_whole(self, tree: Tree) -> None:
        if self._file:
            self._file.check_whole(tree)

    def file(self) -> Header:
        if self._file:
            return self._file
        assert self.stand_in
        path = paths.cache("models") / f"{self.stand_in}-{synth.digest(self.stand_in)}.gguf"
        if not path.exists():
            with progress.task(f"Writing {self.name}"):
                synth.write(self.stand_in, path)
        return header.read(path)


def resolve(name: str) -> Model:
    if name.startswith("synth:"):
        stand_in = name.removeprefix("synth:").lower()
        model = standins.named(stand_in)
        tensors = [Tensor(tensor, shape, int(kind), 0) for tensor, shape, kind in model.tensors()]
        return Model(f"synth:{stand_in}", dict(model.metadata()), tensors, stand_in, None)
    file = header.read(hub.download(name) if name.startswith("hf:") else Path(name).expanduser().absolute())
    _refuse_a_companion(file)
    mark = file.metadata.get(synth.MARK)
    return Model(file.path.name, file.metadata, file.tensors, str(mark) if mark else None, file)


def _refuse_a_companion(file: Header) -> None:
    for key in ("general.type", "general.architecture"):
        if kind := _COMPANIONS.get(str(file.metadata.get(key))):
            raise NotAModel(f"{file.path} is {kind}, not a language model.")
    if "general.architecture" not in file.metadata:
        raise NotAModel(f"{file.path} names no architecture, so it is not a model that llama.cpp can load.")
