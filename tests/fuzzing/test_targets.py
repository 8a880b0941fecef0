"""The fuzzer is run by hand, so this keeps its targets in step with the code. It needs no atheris."""

import pytest

from tests.fuzzing.__main__ import TARGETS, target_named


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_holds_for_its_seeds_whole_and_cut_short(name):
    target = target_named(name)
    assert target.seeds
    for seed in target.seeds:
        target.run(seed)
        target.run(seed[:-9])
