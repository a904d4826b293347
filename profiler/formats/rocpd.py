"""rocprofv3's default output. Its tables change between versions, and its view `kernels` hides that."""

from collections.abc import Iterator

import pandas as pd

from profiler.formats import rocprof
from profiler.sqlite import Database, Tables
from profiler.trace import GRID

NAME = "rocpd"
SIGNATURE = Tables({"rocpd_kernel_dispatch", "kernels"})

_WHOLE = {
    **{"start_ns": "start", "end_ns": "end", "device": "agent_abs(olute)?_index", "stream": "queue_id"},
    **{name: name for name in GRID},
    **{f"block_{axis}": f"workgroup_{axis}" for axis in "xyz"},
    **{"registers": "vgpr_count", "accumulators": "accum_vgpr_count"},
    **{"shared_bytes": "lds_size", "scratch_bytes": "scratch_size"},
}


def read(database: Database) -> Iterator[pd.DataFrame]:
    database.need("kernels", "name", "start", "end")
    counted = next(database.read("rocpd_pmc_event", {}, {"id": "id"}), None) is not None
    if counted:
        database.device["counted"] = True
        database.warnings.append("Its counters are left out. `rocpd convert -f csv` writes a file that has them.")
    devices: set[int] = set()
    for rows in database.read("kernels", {"name": "name"}, _WHOLE):
        devices.update(rows["device"].unique() if "device" in rows else ())
        if counted:
            rows["duration_ns"] = rows.pop("end_ns") - rows.pop("start_ns")
        yield rocprof.launches(rows)
    text = {"arch": "name", "device": "product_name"}
    for rows in database.read("rocpd_info_agent", text, {"index": "absolute_index"}):
        rows = rows.reindex(columns=[*text, "index"])
        kinds = rows.loc[rows["index"].isin(devices), list(text)].drop_duplicates()
        if len(kinds) == 1:
            database.device |= {str(name): str(value) for name, value in kinds.iloc[0].dropna().items()}
