"""A table of cases, in which the worst stands out."""

import traceback
from contextlib import contextmanager

_HEADING = (
    f"{'':<28}{'small: CPU s':>13}{'wall s':>8}{'MB':>6}{'large: CPU s':>14}{'wall s':>8}{'MB':>6}"
    f"{'µs/event':>10}{'µs/ad':>8}{'ns/byte':>9}{'gap':>6}"
)


@contextmanager
def gap_table():
    """Gives a function that measures and prints a case. The first is the yardstick, and must not fail."""
    yardstick, gaps, failed = {}, {}, []

    def add(name, measure, inputs):
        """A case is held to the unit that is kindest to it, since it must at least handle each event, ad and byte."""
        try:
            small, large = usages = [measure(given) for given in inputs]
        except Exception:
            if not yardstick:
                raise
            traceback.print_exc()
            failed.append(name)
            return
        few, many = (given.size for given in inputs)
        costs = {unit: (large.cpu_s - small.cpu_s) / (many[unit] - few[unit]) for unit in many}
        yardstick.update(yardstick or costs)
        gaps[name] = min(costs[unit] / max(yardstick[unit], 1e-12) for unit in costs)
        both = "".join(f"{usage.cpu_s:>13.2f}{usage.wall_s:>8.2f}{usage.peak_mb:>6} " for usage in usages)
        each = f"{costs['event'] * 1e6:>9.1f}{costs['ad'] * 1e6:>8.1f}{costs['byte'] * 1e9:>9.1f}"
        print(f"{name:<28}{both}{each}{gaps[name]:>6.1f}")

    print(_HEADING)
    yield add
    worst = sorted(gaps, key=gaps.get, reverse=True)[:3]
    print(f"Worst: {', '.join(f'{name} {gaps[name]:.1f}' for name in worst)}")
    assert not failed, f"these cases failed: {', '.join(failed)}"
