"""A record that serves only on a long context, among the model's others."""

import stored

from tuner.accept import whole_model
from tuner.core.ops.attention import Attention

ONE, OTHER = Attention("f16", "f16", 256, 16, 4), Attention("f16", "f16", 512, 16, 2)


def test_it_is_checked_without_those_that_end_before_it_or_hide_it():
    ended, hiding = [ONE.over(256, 8192), OTHER.over(256, 16384)], ONE.over(256, 32768)
    others = [stored.record(problem) for problem in (*ended, hiding, OTHER.over(256, 16640), stored.TOKEN)]
    assert whole_model.beside(ONE.over(16384, 131072), others) == others[-2:]
