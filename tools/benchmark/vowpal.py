"""Runs Vowpal Wabbit's own parser and learner, from its wheel. No example passes through Python.

The wheel has no `--onethread`, with which a `vw` built from source may use less CPU.
"""

import re
import sys

import numpy as np

from tools.measuring import cores, measured

_FTRL = "--ftrl --ftrl_alpha 0.02 --ftrl_beta 1 --loss_function logistic --link logistic --driver_output stdout"


def vowpal_wabbit(examples, *options, core=None):
    """Runs it, and checks that it learned that many examples."""
    usage = measured(sys.executable, "-m", "vowpalwabbit", *_FTRL.split(), *options, core=core)
    assert re.search(rf"number of examples = {examples}\b", usage.printed), usage.printed
    return usage


def cheapest(*arguments):
    """Returns the cheaper of a run on one core and on several, since it parses in one thread and learns in another."""
    return min((vowpal_wabbit(*arguments, core=core) for core in (None, cores()[-1])), key=lambda usage: usage.cpu_s)


def labels_in(file):
    with file.open("rb") as lines:
        return np.array([line.startswith(b"1") for line in lines])
