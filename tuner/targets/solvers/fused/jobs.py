"""Shares a program's results out among jobs, each of which has its own blocks of the grid."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from tuner.core.ops.nodes.program import Item, Program, sources_of
from tuner.targets.solvers.fused.statements import WARP, Statements, Unfit

_WIDEST_FOR_A_WARP = 512


def reduced(items: Sequence[Item]) -> list[int]:
    """The lengths of the rows that these take whole, downwards."""
    return sorted({item.operands[0].columns for item in items if item.op in ("norm", "hadamard", "dot")}, reverse=True)


@lru_cache(maxsize=256)
def jobs_of(program: Program, threads: int, values: int) -> list[Statements]:
    """Empty if some result fits no tile. Results of one size share a job, and so what they have in common."""
    jobs: list[tuple[list[int], Statements]] = []
    # The later ones have the reductions, which decide the tile.
    for index in (index for index in reversed(range(len(program))) if program[index].kept):
        rows, count = reduced(sources_of(program, index)), program[index].count
        team = WARP if rows and rows[0] <= _WIDEST_FOR_A_WARP else threads
        shared = [
            (at, [*results, index], job.team, job.width)
            for at, (results, job) in enumerate(jobs)
            if job.width * job.tiles == count and (not rows or (job.team, job.width) == (team, rows[0]))
        ]
        alone = ((len(jobs), [index], team, width) for width in _widths(count, rows, team * values))
        for at, results, own_team, width in (*shared, *alone):
            with suppress(Unfit):
                job = Statements(program, own_team, width, count // width)
                for result in results:
                    job.write(result)
                jobs[at : at + 1] = [(results, job)]
                break
        else:
            return []
    return [job for _, job in jobs]


def _widths(count: int, rows: Sequence[int], most: int) -> Iterator[int]:
    return (width for width in (*rows, *range(min(most, count), 0, -1)) if count % width == 0)
