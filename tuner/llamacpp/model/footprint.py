"""Where a model's tensors go under the user's flags, and how many bytes they take and a step reads."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from tuner.llamacpp.model import uses
from tuner.llamacpp.model.header import Tensor
from tuner.llamacpp.model.resolve import Model
from tuner.llamacpp.placement import Placement
from tuner.llamacpp.source.tree import Tree
from tuner.support.errors import InputError

# From this batch on, llama.cpp copies weights from the CPU to the GPU for each product.
OFFLOADED_BATCH = 32
_LAYER = re.compile(r"blk\.(\d{1,9})\.")
_LOOKED_UP = "token_embd.weight", "per_layer_token_embd.weight"


@dataclass(frozen=True)
class Footprint:
    model: Model
    tree: Tree
    placement: Placement
    on_gpu: bool

    @cached_property
    def on_cpu(self) -> frozenset[str]:
        """The tensors that the flags keep off the GPU. Fitting the model to a small card may add to them."""
        return frozenset(tensor.name for tensor in self.model.tensors if self.on_gpu and self._kept(tensor.name))

    def read(self, batch: int) -> dict[str, float]:
        """Bytes of each matrix in one step. Each token is taken to choose its experts at random."""
        return {
            use.tensor.name: self._bytes(use.tensor)
            * (1 - (1 - use.experts_used / use.experts) ** batch if use.experts else 1)
            for use in self._uses
        }

    @property
    def weight_bytes(self) -> tuple[int, int]:
        """On the device, and beside it on the CPU. A table of tokens that also gives the logits is on both."""
        multiplied = {use.tensor.name for use in self._uses}
        device = host = 0
        for tensor in self.model.tensors:
            kept, table = tensor.name in self.on_cpu, self.on_gpu and tensor.name in _LOOKED_UP
            host += self._bytes(tensor) * (kept or table)
            device += self._bytes(tensor) * (not kept and (not table or tensor.name in multiplied))
        return device, host

    @property
    def cache_bytes(self) -> int:
        """The keys and values on the device at a full context. Sliding windows and shared layers take less."""
        model, placed = self.model, self.placement
        if self.on_gpu and not placed.offload_cache:
            return 0
        attending = (_LAYER.match(use.tensor.name) for use in self._uses if ".attn_output." in use.tensor.name)
        total = 0
        for layer in (int(found[1]) for found in attending if found and not self._left_behind(int(found[1]))):
            heads = model.count("attention.head_count", layer) or 1
            for part, kind in (("key", placed.cache_k), ("value", placed.cache_v)):
                length = model.count(f"attention.{part}_length") or model.count("embedding_length") // heads
                block = self.tree.block(kind)
                total += (model.count("attention.head_count_kv", layer) or heads) * length * block.bytes // block.values
        return total * (placed.context or model.count("context_length"))

    @cached_property
    def _uses(self) -> list[uses.Use]:
        return [use for use in uses.of(self.model, self.tree) if not use.idle]

    def _bytes(self, tensor: Tensor) -> int:
        kind = self.tree.types_by_id.get(tensor.type_id)
        return kind.block.bytes_of(tensor.shape[0]) * math.prod(tensor.shape[1:]) if kind and kind.block else 0

    def _kept(self, name: str) -> bool:
        for pattern, buffer in self._overrides:
            if pattern.search(name):
                return buffer.upper().startswith("CPU") or buffer.endswith("_Host")
        layer = _LAYER.match(name)
        return self._left_behind(int(layer[1]) if layer else self.model.count("block_count"))

    def _left_behind(self, layer: int) -> bool:
        """-ngl counts from the last layer, which is the output."""
        return self.on_gpu and 0 <= self.placement.gpu_layers <= self.model.count("block_count") - layer

    @cached_property
    def _overrides(self) -> list[tuple[re.Pattern[str], str]]:
        try:
            return [(re.compile(pattern), buffer) for pattern, buffer in self.placement.overrides]
        except re.error as error:
            raise InputError(f"-ot takes regular expressions, and {error.pattern!r} is none: {error.msg}.") from None
