"""Writes a stand-in: a real model's shapes and types, with random weights."""

import functools
import math
from collections.abc import Callable, Iterable
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tuner.llamacpp.model import header, standins
from tuner.llamacpp.model.standins import blocks
from tuner.llamacpp.model.standins.parts import Fixed, Noise, Part, Router
from tuner.llamacpp.model.standins.standin import StandIn
from tuner.support import output, paths
from tuner.support.errors import InputError

MARK = "tuner.stand_in"
"""The metadata key by which a stand-in is known, under any file name."""

# As in a trained model, each layer changes the residual stream only a little.
_RESIDUAL_GAIN = 0.25


def _is_stand_in(path: Path) -> bool:
    """What someone has quantized or split from a stand-in keeps the mark, but is their work."""
    try:
        file = header.read(path)
        made = [*standins.named(str(file.metadata.get(MARK))).tensors()]
    except InputError:
        return False
    return len(file.shards) == 1 and made == [(tensor.name, tensor.shape, tensor.type_id) for tensor in file.tensors]


_STAND_IN = output.Kind("a stand-in from `tuner synth`", _is_stand_in)


def digest(name: str) -> str:
    """It changes whenever the file would."""
    model = standins.named(name)
    return paths.digest(model.metadata(), [*model.parts()], Path(__file__), Path(blocks.__file__))


def write(name: str, path: Path) -> None:
    model = standins.named(name)
    rng = np.random.default_rng(0)
    pools = functools.cache(lambda kind, deviation: blocks.Pool(kind, deviation, rng))
    with _STAND_IN.replacing(path) as draft:
        _write_header(draft, name.lower(), model)
        # The gguf package takes a tensor only as one array, which would have to be assembled first.
        with draft.open("ab") as file:
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            for part in model.parts():
                file.writelines(piece.data for piece in _pieces(part, pools, rng))
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))


def _write_header(path: Path, name: str, model: StandIn) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    try:
        writer.add_name(f"{name} (stand-in with random weights)")
        writer.add_string(MARK, name)
        for key, value in model.metadata().items():
            if isinstance(value, tuple):
                writer.add_array(key, list(value))
            elif type(value) is int:
                writer.add_uint32(key, value)
            elif key != gguf.Keys.General.ARCHITECTURE:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for tensor, shape, kind in model.tensors():
            values, size = gguf.GGML_QUANT_SIZES[kind]
            writer.add_tensor_info(tensor, shape[::-1], np.dtype(np.float32), math.prod(shape) // values * size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()  # type: ignore[no-untyped-call, unused-ignore]


def _pieces(
    part: Part, pools: Callable[[Type, float], blocks.Pool], rng: np.random.Generator
) -> Iterable[NDArray[np.uint8]]:
    match part.fill:
        case Fixed(values):
            return [blocks.encoded(np.full(part.shape[::-1], values), part.kind)]
        case Router():
            return [blocks.encoded(_router(part.shape[0], part.shape[1], rng), part.kind)]
        case Noise(deviation, residual):
            pool = pools(part.kind, deviation * _RESIDUAL_GAIN if residual else deviation)
            return pool.draw(math.prod(part.shape) // gguf.GGML_QUANT_SIZES[part.kind][0])


def _router(width: int, experts: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """As in a trained model, a token's last experts weigh little, and some experts are chosen far more than others."""
    lengths = 3 * rng.lognormal(0, 0.3, (experts, 1)) / math.sqrt(width)
    return rng.standard_normal((experts, width)) * lengths
