import os
from pathlib import Path

import pytest
from emulated.radeon import cards, rocm

from tuner.build import base as bases


@pytest.fixture(scope="module", autouse=True)
def double():
    """The folder that keeps it. ROCM_PATH names it, in place of the installation that it was made from."""
    home = Path(os.environ["RADEON_HOME"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROCM_PATH", str(rocm.install(Path(os.environ["ROCM_PATH"]), home)))
        yield home


@pytest.fixture(scope="module")
def base(double, tree):
    """It serves every card, as it has no device code."""
    return bases.build(bases.Recipe(tree, cards.HIP.toolchain(["gfx1201"]), (), cards.LEAN), cards.HIP)


@pytest.fixture(scope="module", params=list(cards.LANES))
def card(request, base):
    with cards.opened(request.param, base) as opened:
        yield opened
