"""What every target shares. Any exception that escapes from one is a finding."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pipeline.model.state import WEIGHT
from pipeline.model.tables import digest_of
from pipeline.scoring.scores import score_one
from pipeline.training.versions import LoadedModel
from tests.ingest.parsing import request

USES_EVERY_SETTING = request(
    user={"interests": ["tea"], "age": 3, "zip": 10**10, "followers": [7, 10**10]},
    context={"posts": ["Green tea"]},
    ads=[{"ad_id": "a1", "text": "Chai and tea"}],
)


class Target(NamedTuple):
    run: Callable[[bytes], None]
    mutate: Callable[[bytes, int, int], bytes]
    seeds: list[bytes]


def require_bounds_checks() -> None:
    with suppress(IndexError):
        digest_of(np.zeros(2, np.uint32), np.zeros(2, WEIGHT)[:1])
        sys.exit("The kernels were compiled without bounds checks, so stray accesses would go unseen.")


def instrument() -> None:
    """Instruments the plain functions. Call it once the kernels are compiled: numba cannot compile such code."""
    import atheris

    modules = [module for name, module in sys.modules.items() if name.startswith("pipeline.")]
    for module in modules:
        own = [item for item in vars(module).values() if getattr(item, "__module__", None) == module.__name__]
        members = [member for item in own if inspect.isclass(item) for member in vars(item).values()]
        for item in *own, *(getattr(member, "__func__", getattr(member, "fget", member)) for member in members):
            if inspect.isfunction(item) and item.__module__ == module.__name__:
                # When atheris traces a comparison it leaks the result, which here is often a whole array.
                item.__code__ = atheris.patch_code(item.__code__, trace_dataflow=False)


def score(loaded: LoadedModel, record: bytes) -> None:
    assert all(0 < ad["pctr"] < 1 for ad in score_one({"default": loaded}, record)["ads"])
