"""A site whose only solvers are llama.cpp's own tables."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pydantic

from tuner import yaml_file
from tuner.build.candidates import Builder
from tuner.search.space import Space
from tuner.solvers import Solver
from tuner.source.hooks import GPU_FOLDER
from tuner.start import Site
from tuner.upstream import architectures, mmq, mmvq
from tuner.upstream.table import Table


class TableSpace(Space):
    tables: Sequence[pydantic.SkipValidation[Solver]]

    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)

    def known_solvers(self) -> Sequence[Solver]:
        return self.tables


def tables(builder: Builder, arch: str) -> list[Table]:
    architecture = architectures.named(arch)
    return [mmvq.table(builder.tree, architecture), mmq.table(builder.tree, architecture, builder.warp_size)]


def with_tables(builder: Builder, solvers: Sequence[Table], libraries: Sequence[Path]) -> Builder:
    """`libraries` are llama.cpp's, which these kernels call."""
    backend, root = copy.copy(builder.backend), builder.tree.root
    rows = sorted(path.relative_to(root).as_posix() for path in (root / GPU_FOLDER).glob("mmq-config-*.cuh"))
    backend.solvers, backend.stock_sources = solvers, [*backend.stock_sources, *rows]
    compiler = dataclasses.replace(builder.compiler, link_flags=(*map(str, libraries), *builder.compiler.link_flags))
    return dataclasses.replace(builder, backend=backend, compiler=compiler)


def narrowed(site: Site, file: Path | None) -> Site:
    """`file` has `solvers` that take the place of the built-in ones."""
    solvers = tables(site.builder, site.device.arch)
    own = yaml_file.read(file, "search space") if file else {}
    built_in = architectures.spaces(architectures.named(site.device.arch))
    fields = {**dict(site.space), "solvers": built_in, **own, "tables": solvers}
    space = yaml_file.validated(TableSpace, fields, f"{file} is not a valid search space for --upstream.")
    libraries = [site.base.link_library(name) for name in (f"ggml-{site.device.backend}", "ggml-base")]
    return dataclasses.replace(site, space=space, builder=with_tables(site.builder, solvers, libraries))
