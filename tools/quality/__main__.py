"""Prints the comparison as a Markdown table, a row for each world. Needs the `peers` extra."""

import argparse
from pathlib import Path

import msgspec

from pipeline.model.metrics import Quality
from tools.quality.comparison import default, replayed, tuned_pointwise, vowpal_wabbit, without_pairs
from tools.quality.worlds import WORLDS

_COLUMNS = (
    *("world", "NRIG", "AUC", "calibration"),
    *("× VW's NRIG", "VW's AUC", "VW's calibration", "VW's best"),
    *("NRIG over pointwise", "AUC over pointwise", "pairs add"),
)


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.quality", description=__doc__)
    parser.add_argument("--world", action="append", choices=WORLDS, help="only this one; may be repeated")
    parser.add_argument("--seed", type=int, default=2, help="the learner's constants were chosen on seed 1")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="saves Vowpal Wabbit's results, and reuses them")
    arguments = parser.parse_args()
    _print_row(_COLUMNS)
    _print_row(["---"] * len(_COLUMNS))
    for world in arguments.world or WORLDS:
        kept = arguments.keep and arguments.keep / f"{world}-{arguments.seed}.json"
        _print_row([f"`{world}`", *_compare(WORLDS[world](arguments.seed), kept)])


def _compare(log, kept):
    with replayed(log) as history:
        ours, unpaired, pointwise = default(history), without_pairs(history), tuned_pointwise(history)
        settings, peer = _peer(log, history, kept)
    return [
        *(_figure(ours.nrig, ".4f"), _figure(ours.auc), _figure(ours.calibration)),
        *(_figure(_ratio(ours.nrig, peer.nrig), ".2f"), _figure(peer.auc), _figure(peer.calibration), settings),
        *(_gain(ours.nrig, pointwise.nrig), _gain(ours.auc, pointwise.auc), _gain(ours.nrig, unpaired.nrig)),
    ]


def _peer(log, history, kept):
    if kept and kept.exists():
        return msgspec.json.decode(kept.read_bytes(), type=tuple[str, Quality])
    result = vowpal_wabbit(log, history)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(msgspec.json.encode(result))
    return result


def _ratio(ours, theirs):
    return ours / theirs if theirs and theirs > 0 else None


def _gain(ours, theirs):
    ratio = _ratio(ours, theirs)
    return _figure(ratio and ratio - 1, "+.1%")


def _figure(number, form=".3f"):
    return "n/a" if number is None else format(number, form)


def _print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
