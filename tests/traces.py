"""Small traces with known totals, shaped like llama.cpp's."""

import gzip
import json
import random
from pathlib import Path
from typing import NamedTuple

import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_samples = pytest.mark.skipif(not SHARED.is_dir(), reason="The real samples in ../shared/data are absent.")
H100 = {"device": "H100", "arch": "sm_90", "compute_units": 132, "peak_bytes_per_second": 3e12}
COLUMNS = "kind,name,start_ns,end_ns,grid_x,grid_y,grid_z,block_x,block_y,block_z,registers,shared_bytes,scratch_bytes"


class Kernel(NamedTuple):
    name: str
    ns: int
    blocks: int = 4096
    threads: int = 128
    registers: int = 32
    shared_bytes: int = 0
    scratch_bytes: int = 0
    kind: str = "kernel"
    early_ns: int = 0
    """How long it waits, already started, for the kernel ahead."""
    lines: int = 1


UPLOAD = Kernel("memcpy HtoD", 5_000_000, kind="copy")
NORM = Kernel("void rms_norm_f32<1024, true, false>(float const*, float*, int)", 2000, 1)
GATHER = Kernel("void k_get_rows_float<float, float>(float const*, int const*, float*)", 1000, 1)
QUANTIZE = Kernel("quantize_q8_1(float const*, void*, long)", 1000, 16)
ROPE = Kernel("void rope_norm<true, false, float, float>(float const*, float*, int)", 1500, 32)
ATTENTION = Kernel("void flash_attn_ext_vec<128, 1, (ggml_type)1, (ggml_type)1, false>(char const*)", 4000, 32)
MMVQ = Kernel("void mul_mat_vec_q<(ggml_type)12, 1, false, false, false>(void const*, float*)", 10_000)
TUNED = Kernel("void tuner::tuned_mul_mat_vec_q<tuner_0123456789abcdef_config>(tuner::mmvq_args)", 6000, 512)
MMQ = Kernel("void mul_mat_q<(ggml_type)12, 128, false>(char const*, int const*)", 200_000, 132)
BLAS = [
    Kernel("tuner::narrow_input(float const*, __half*, long, float*)", 5000),
    Kernel("void tuner::dequantize_blocks<(ggml_type)12>(void const*, __half*, long)", 25_000),
    Kernel("nvjet_hss_128x256_64x4_2x1_v_bz_coopA_TNT", 70_000, 132),
]


def generation(layers, matmul=(QUANTIZE, MMVQ)):
    return [NORM, *matmul, ROPE, ATTENTION, *matmul, NORM, *matmul] * layers


def prompt(layers, matmul=(MMQ,), tokens=512):
    """As in llama.cpp, the output is for the last token alone."""
    norm, rope = NORM._replace(blocks=tokens), ROPE._replace(blocks=32 * tokens)
    return [norm, *matmul, rope, ATTENTION, *matmul, norm, *matmul] * layers + [norm, GATHER, QUANTIZE, MMVQ]


def text(kernels, head=H100, gap_ns=0, noise=0.0, seed=0, dropped=0):
    lines, now, draw = [f"# tuner-trace 1 {json.dumps(head)}", COLUMNS], 1_700_000_000_000_000_001, random.Random(seed)
    for k in kernels:
        end = now + round(k.ns * (1 + noise * draw.uniform(-1, 1)))
        name = k.name.replace('"', '""')
        sizes = f"{k.blocks},{k.lines},1,32,{k.threads // 32},1,{k.registers},{k.shared_bytes},{k.scratch_bytes}"
        lines.append(f'{k.kind},"{name}",{now - k.early_ns},{end},{sizes}')
        now = end + gap_ns
    return "\n".join([*lines, f"# end {json.dumps({'dispatches': len(kernels), 'dropped': dropped})}", ""])


def saved(name, content):
    path = Path(name)
    data = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def trace(name, kernels, **options):
    return saved(name, text(kernels, **options))
