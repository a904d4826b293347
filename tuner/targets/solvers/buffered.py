"""The staged kernel for cards without a copy engine: the threads fill the stages."""

import dataclasses

from tuner.targets.solvers.mmvq import STAGED

BUFFERED = dataclasses.replace(STAGED, name="buffered", domain={**STAGED.domain, "held": range(17)})
