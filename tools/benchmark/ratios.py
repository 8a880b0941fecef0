"""Says how two rates compare."""

from statistics import median

from tools.workbench import verdict


def report(what, ours, theirs, unit, target=None):
    """`ours` and `theirs` each have a rate for each run."""
    ratio = median(ours) / median(theirs)
    against = f"; the target of {target} is {verdict(ratio >= target)}" if target else ""
    print(f"RATIO {what}: {ratio:.2f} ({_spread(ours)} to {_spread(theirs)} {unit} per CPU-second){against}")


def _spread(rates):
    return f"{median(rates):,.0f}" + (f" [{min(rates):,.0f}-{max(rates):,.0f}]" if len(rates) > 1 else "")
