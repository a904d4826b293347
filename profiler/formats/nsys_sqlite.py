"""`nsys export --type sqlite`: the kernels, copies and sets of its report cuda_gpu_trace."""

from collections.abc import Iterator

import pandas as pd

from profiler.files import Unreadable
from profiler.sqlite import Database, Tables
from profiler.trace import BLOCK, GRID

NAME = "nsys SQLite"
SIGNATURE = Tables({"StringIds"})

_KERNELS, _GRAPHS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_OTHERS = {"CUPTI_ACTIVITY_KIND_MEMCPY": ("copy", "memcpy"), "CUPTI_ACTIVITY_KIND_MEMSET": ("set", "memset")}
_DIRECTIONS = {1: "memcpy HtoD", 2: "memcpy DtoH", 8: "memcpy DtoD", 10: "memcpy PtoP"}
_WHEN = {"start_ns": "start", "end_ns": "end", "device": "deviceId", "stream": "streamId"}
_LAUNCH = {
    **dict(zip([*GRID, *BLOCK], ["gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"], strict=True)),
    **{"name": "demangledName", "registers": "registersPerThread", "scratch_bytes": "localMemoryPerThread"},
    **{"static": "staticSharedMemory", "dynamic": "dynamicSharedMemory"},
}
_GPU = {"compute_units": "smCount", "peak_bytes_per_second": "memoryBandwidth"}
_BY_NODE = "Record it with `nsys profile --trace=cuda --cuda-graph-trace=node`."


def read(database: Database) -> Iterator[pd.DataFrame]:
    if not database.columns(_KERNELS):
        raise Unreadable(f"{database.path} holds no kernels: nsys has traced none. {_BY_NODE}")
    database.need(_KERNELS, "start", "end", "demangledName", "deviceId")
    names = dict(
        database.connection.execute(
            f"SELECT id, value FROM StringIds WHERE id IN (SELECT demangledName FROM {_KERNELS})"
        )
    )
    devices: set[int] = set()
    for rows in database.read(_KERNELS, {}, _WHEN | _LAUNCH):
        devices.update(rows["device"].unique())
        if "static" in rows and "dynamic" in rows:
            rows["shared_bytes"] = rows["static"] + rows["dynamic"]
        yield rows.assign(name=rows["name"].map(names))
    for table, (kind, name) in _OTHERS.items():
        for rows in database.read(table, {}, _WHEN | {"direction": "copyKind"}):
            named = rows["direction"].map(_DIRECTIONS).fillna(name) if "direction" in rows else name
            yield rows.assign(kind=kind, name=named)
    if graphs := sum(map(len, database.read(_GRAPHS, {}, {"start_ns": "start"}))):
        database.warnings.append(
            f"The kernels of {graphs:,} launches of CUDA graphs are not in the file, which may be all of generation. "
            + _BY_NODE
        )
    _describe(database, devices)


def _describe(database: Database, devices: set[int]) -> None:
    whole = _GPU | {"id": "id", "major": "computeMajor", "minor": "computeMinor"}
    for rows in database.read("TARGET_INFO_GPU", {"device": "name"}, whole):
        rows = rows.reindex(columns=["device", *whole])
        kinds = rows[rows["id"].isin(devices)].drop(columns="id").drop_duplicates()
        if len(kinds) == 1:
            gpu = kinds.iloc[0].dropna()
            database.device |= {name: int(gpu[name]) for name in _GPU if name in gpu}
            database.device |= {"device": str(gpu["device"])} if "device" in gpu else {}
            if "major" in gpu and "minor" in gpu:
                database.device["arch"] = f"sm_{gpu['major']:.0f}{gpu['minor']:.0f}"
