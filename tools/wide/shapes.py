"""Unusual traffic, in a replay and through a worker."""

from functools import partial

from tools.harness import output
from tools.measuring import measured_pctr
from tools.wide.gaps import gap_table
from tools.wide.inputs import SHAPES, inputs
from tools.workbench import LEARNING_ROLES, TINY


def replayed(bench):
    output("replay", bench.simulated(TINY))
    cases = {name: inputs(bench, name) for name in SHAPES}
    with gap_table() as add:
        for name, given in cases.items():
            add(name, lambda given: measured_pctr("replay", given.folder), given)


def live(bench):
    """Memory is that of the largest process."""

    def caught_up(given, partitions=None):
        settings = bench.pipeline(given.folder, partitions)
        return measured_pctr("run", *LEARNING_ROLES, "--until-caught-up", settings=settings)

    bench.start_up(*LEARNING_ROLES)
    cases = {name: inputs(bench, name) for name in SHAPES}
    with gap_table() as add:
        for name, given in cases.items():
            add(name, caught_up, given)
        add("64 partitions", partial(caught_up, partitions=64), inputs(bench))
