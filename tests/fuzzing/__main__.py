"""Fuzzes every parser of ours, and what consumes its output: `python -m tests.fuzzing TARGET [--seconds N]`.

It needs `pip install -e '.[dev,fuzz]'`. A finding ends the run, and is saved as `crash-HASH`: give that file after
the target to run it again.

Atheris sees the Python code but not the kernels. So the kernels are compiled with bounds checks, which turn a stray
access into an IndexError, and the mutators know the shape of the input.
"""

import argparse
import importlib
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    from tests.fuzzing.target import Target

TARGETS = {
    **dict.fromkeys(("events", "mapping", "fetches", "vectors"), "inputs"),
    **dict.fromkeys(("event_batches", "instances", "weights", "manifests", "files", "facts", "sums"), "stored"),
}
"""The module in `tests.fuzzing` that defines each target."""
_LONGEST_INPUT_BYTES = 1 << 17
_LONGEST_CALL_S = 20


def target_named(name: str) -> Target:
    return getattr(importlib.import_module(f"tests.fuzzing.{TARGETS[name]}"), name)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("findings", nargs="*", help="saved inputs to run, in place of fuzzing")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="by default, a new one")
    options = parser.parse_args()

    # Numba reads these as it is imported, and would take machine code without the checks from the usual cache.
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    os.environ["NUMBA_CACHE_DIR"] = str(platformdirs.user_cache_path("pctr") / "checked-kernels")
    import atheris

    from tests.fuzzing.target import instrument, require_bounds_checks

    logging.disable(logging.WARNING)
    require_bounds_checks()
    target = target_named(options.target)
    for seed in target.seeds:
        target.run(seed)  # Compiles, so that no call of the fuzzer's has to.
    instrument()

    with tempfile.TemporaryDirectory(prefix="pctr-fuzz-") as corpus:
        for number, seed in enumerate(target.seeds):
            Path(corpus, str(number)).write_bytes(seed)
        flags = {
            "max_total_time": options.seconds,
            "seed": options.seed,
            "max_len": _LONGEST_INPUT_BYTES,
            "len_control": 0,
            "timeout": _LONGEST_CALL_S,
            "print_final_stats": 1,
        }
        arguments = [sys.argv[0], *(f"-{name}={value}" for name, value in flags.items())]
        atheris.Setup([*arguments, *(options.findings or [corpus])], target.run, custom_mutator=target.mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
