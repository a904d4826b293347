"""A loadable copy of a model that has types which this llama.cpp does not know."""

import itertools
import math
import struct
from collections.abc import Container
from pathlib import Path
from typing import BinaryIO

import numpy as np
from gguf import GGMLQuantizationType as Type

from tuner.llamacpp.model import header
from tuner.llamacpp.model.header import Header, Shard, Tensor

_PIECE = 1 << 24


def without_unknown_types(model: Header, known: Container[int], folder: Path) -> Header:
    """Those tensors become random F32, which is never tuned. The rest keeps its bytes, and dispatches as it would."""
    for shard in model.shards:
        with shard.path.open("rb") as source, (folder / shard.path.name).open("wb") as copy:
            _rewrite(shard, known, source, copy)
    return header.read(folder / model.path.name)


def _rewrite(shard: Shard, known: Container[int], source: BinaryIO, copy: BinaryIO) -> None:
    starts = sorted({tensor.offset for tensor in shard.tensors} | {shard.path.stat().st_size - shard.data_start})
    ends = dict(itertools.pairwise(starts))

    def size(tensor: Tensor) -> int:
        return ends[tensor.offset] - tensor.offset if tensor.type_id in known else 4 * math.prod(tensor.shape)

    copy.write(source.read(shard.metadata_end))
    offset = 0
    for tensor in shard.tensors:
        name, kind = tensor.name.encode(), tensor.type_id if tensor.type_id in known else Type.F32
        layout = f"<Q{len(name)}sI{len(tensor.shape)}QIQ"
        copy.write(struct.pack(layout, len(name), name, len(tensor.shape), *tensor.shape, kind, offset))
        offset += size(tensor) + -size(tensor) % shard.alignment

    noise = np.random.default_rng(0).standard_normal(_PIECE // 4, np.float32)
    for tensor in shard.tensors:
        copy.write(bytes(-copy.tell() % shard.alignment))
        source.seek(shard.data_start + tensor.offset)
        filler = b"" if tensor.type_id in known else (noise / np.float32(math.sqrt(tensor.shape[0]))).tobytes()
        for done in range(0, size(tensor), _PIECE):
            count = min(_PIECE, size(tensor) - done)
            copy.write(filler[:count] or source.read(count))
    copy.write(bytes(-copy.tell() % shard.alignment))
