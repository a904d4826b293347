"""Records to store. Their times are made up: no test here measures anything."""

import dataclasses
import sqlite3
from contextlib import closing
from pathlib import Path

from profiler.resources import Resources
from tuner import database
from tuner.core.config import STOCK
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Entry, Measurement, Outcome, Provenance, Record, Trial
from tuner.core.target import Target
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ, STAGED
from tuner.targets.solvers.rows import ROWS

H100, CPU = Target("cuda", "sm_90", 132), Target("cpu", "avx2", 2)
MADE_BY = Provenance("NVIDIA H100", "0123456789abcdef", "nvcc 13.0", "580.1")
TOKEN = Matmul("q4_K", 4096, 4096)
PROMPT = Matmul("q4_K", 4096, 4096, batch_min=257, batch_max=512)

_FIRST = {
    MMVQ: {"nwarps": 4, "threads_per_row": 32, "rows_per_thread": 1, "slices": 1, "unroll": 1, "split_k": 1},
    STAGED: {"nwarps": 4, "threads_per_row": 32, "rows_per_thread": 1, "slices": 1, "unroll": 1, "blocks_per_cu": 2}
    | {"stages": 2},
    MMQ: {"nwarps": 8, "tile_rows": 128, "tile_columns": 64, "occupancy": 1},
    BLAS: {"chunk_mb": 64},
    ROWS: {"chunk_rows": 16, "tile_columns": 16},
}


def config(solver, **values):
    return solver.config(dict.fromkeys(solver.domain, 0) | _FIRST.get(solver, {}) | values)


def entry(solver, time_us, evidence=None, **values):
    return Entry(solver.name, config(solver, **values), time_us, 0, evidence or {"ratio": 1.25, "ci": [1.2, 1.3]})


def record(problem=TOKEN, *entries, target=H100, stock_us=10.0, **made_by):
    served = entries or (entry(MMVQ, 8.0),)
    return Record(target, problem, (*served, Entry(STOCK, (), stock_us)), dataclasses.replace(MADE_BY, **made_by))


def with_runner_up():
    return record(PROMPT, entry(MMQ, 7.0), entry(BLAS, 9.0, {"accepted": False}))


def database_of(name, *records):
    with database.opened(Path(name)) as db:
        db.records.put(*records)
    return Path(name)


def precious_files(suffix):
    """A tuning database, a model and two unrelated files, under names that end like an output's."""
    contents = {
        "model": b"GGUF\3\0\0\0" + bytes(1000),
        "budget": b"item,cost\nrent,900\n",
        "byte": b"x",
    }
    for name, content in contents.items():
        Path(name + suffix).write_bytes(content)
    return [database_of(f"keep{suffix}", record()), *(Path(name + suffix) for name in contents)]


def content(records):
    """Without what holds only in one database."""
    return {record.slot: (record.problem, record.entries, record.provenance) for record in records}


def random_database(name, rng):
    """Any two share some problems and some configs. Its text is as awkward as it can be."""

    def text():
        return "".join(rng.choices('ab ;:=,"\\\n\r\t\0é\u2028\ufffd😀', k=rng.randrange(12)))

    def any_entry(solver, time_us, evidence):
        values = {name: rng.choice(allowed[:2]) for name, allowed in solver.domain.items()}
        if values.get("fuse_gate"):
            values["stream_k"] = 0
        return Entry(solver.name, solver.config(values), time_us, rng.randrange(1 << 30), evidence)

    with database.opened(Path(name)) as db, db.transaction():
        for _ in range(80):
            target, batch = rng.choice([H100, CPU, Target("hip", "gfx1201", 64)]), rng.choice([1, 512])
            solvers = [ROWS] if target == CPU else [MMVQ] if batch == 1 else rng.sample([MMQ, BLAS], 2)
            problem = Matmul(rng.choice(["q4_K", "q8_0"]), rng.randrange(1, 9) * 1000, 4096).at(batch)
            stock_us, made_by = rng.uniform(1, 1000), dataclasses.replace(MADE_BY, device=text(), driver=text())
            times = sorted(stock_us * rng.uniform(0.3, 0.95) for _ in solvers)
            evidence = [{"ratio": rng.random(), "ci": [rng.random(), rng.random()]}, {"accepted": False}]
            entries = list(map(any_entry, solvers, times, evidence))[: rng.choice([0, 1, 2, 2])]
            covered = dataclasses.replace(problem, batch_min=min(batch, rng.choice([65, 512])))
            db.records.put(Record(target, covered, (*entries, Entry(STOCK, (), stock_us)), made_by))
            for made in entries:
                result = Measurement(Outcome.OK, text(), made.time_us, stock_us, made.workspace_bytes)
                launch = {"name": text(), "kind": "kernel", "duration_ns": 5, "grid_x": 2, "grid_y": 1, "grid_z": 1}
                trial = Trial(problem, *made.choice, result, Resources(32, 0, 0), {"launches": [launch]})
                db.trials.add(target, made_by, trial)
            if entries and rng.random() < 0.15:
                db.withdrawals.add(target, rng.choice([problem, problem.at(7)]), *rng.choice(entries).choice, text())
                db.decisions.add(target, problem, text(), text())
    return Path(name)


def query(path, statement):
    with closing(sqlite3.connect(path)) as sql, sql:
        return sql.execute(statement).fetchall()


def format_1(path):
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript((Path(__file__).parent / "fixtures" / "database-1.sql").read_text())
    return path
