"""Records to store. Their times are made up: no test here measures anything."""

import dataclasses
import sqlite3
from contextlib import closing
from pathlib import Path

from tuner.problem import Problem, Target
from tuner.records import Entry, Provenance, Record
from tuner.solvers import BLAS, MMQ, MMVQ, ROWS, STOCK

H100, CPU = Target("cuda", "sm_90", 132), Target("cpu", "avx2", 2)
MADE_BY = Provenance("NVIDIA H100", "0123456789abcdef", "nvcc 13.0", "580.1")
TOKEN = Problem("q4_K", 4096, 4096)
PROMPT = Problem("q4_K", 4096, 4096, batch_min=257, batch_max=512)

_FIRST = {
    MMVQ: {"nwarps": 4, "threads_per_row": 32, "rows_per_thread": 1, "slices": 1, "unroll": 1, "split_k": 1},
    MMQ: {"nwarps": 8, "tile_rows": 128, "tile_columns": 64, "occupancy": 1},
    BLAS: {"chunk_mb": 64},
    ROWS: {"chunk_rows": 16, "tile_columns": 16},
}


def config(solver, **values):
    return solver.config(dict.fromkeys(solver.domain, 0) | _FIRST[solver] | values)


def entry(solver, time_us, evidence=None, **values):
    return Entry(solver.name, config(solver, **values), time_us, 0, evidence or {"ratio": 1.25, "ci": [1.2, 1.3]})


def record(problem=TOKEN, *entries, target=H100, stock_us=10.0, **made_by):
    served = entries or (entry(MMVQ, 8.0),)
    return Record(target, problem, (*served, Entry(STOCK, (), stock_us)), dataclasses.replace(MADE_BY, **made_by))


def with_runner_up():
    return record(PROMPT, entry(MMQ, 7.0), entry(BLAS, 9.0, {"accepted": False}))


def query(path, statement):
    with closing(sqlite3.connect(path)) as sql, sql:
        return sql.execute(statement).fetchall()


def format_1(path):
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript((Path(__file__).parent / "fixtures" / "database-1.sql").read_text())
    return path
