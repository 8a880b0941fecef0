"""Times the default learner against Vowpal Wabbit's FTRL, on the same shown ads with the same 28 categories and a bias.

The ads are those of peers/load.py, with their numbers as text. pctr's crosses, overlaps and histories are dropped,
and it gets no pairs. Its ads wait in a queue for their labels, which is timed too, as are the steps of late clicks.

Each reads a file that is already joined, and start-up is left out. pctr's file is a replay's instances, whose
features are hashed but not yet coordinates. Vowpal Wabbit's is its text, or the binary cache that it makes from that.
"""

import time
from contextlib import ExitStack, closing
from unittest.mock import patch

import orjson

from pipeline.config.settings import DEFAULT_MODEL, Model, Settings
from pipeline.config.streams import STREAMS
from pipeline.evaluation.event_sources import PastEvents
from pipeline.evaluation.replay import Replay
from pipeline.evaluation.spool import Spool
from pipeline.ingest.step import Selection
from pipeline.model.learner import Learner, ModelSpec
from pipeline.model.methods import METHODS
from pipeline.model.updates import COUNT, LATE_CLICK
from pipeline.types.instances import NEGATIVE, POSITIVE
from tools.benchmark.ratios import report
from tools.benchmark.vowpal import cheapest, labels_in, vowpal_wabbit
from tools.peers import load

_DAYS, _REQUESTS_PER_DAY = 2, 300_000
_FEATURES = 28
_PLAIN = Settings(models={DEFAULT_MODEL: Model(drop=("user:history", "ad:history", "ad_user:*", "context:similarity"))})


def compare(bench):
    per_day = bench.scaled(_REQUESTS_PER_DAY)
    folder = bench.cached(f"plain-{per_day}", lambda folder: _write(folder, per_day))
    labels, cache, empty = labels_in(folder / "examples.vw"), bench.new_path(), bench.new_path()
    empty.touch()
    from_text = len(labels), "-d", folder / "examples.vw"
    vowpal_wabbit(*from_text, "--cache_file", cache)
    start_up_s = cheapest(0, "-d", empty).cpu_s
    seconds = {name: [] for name in ("whole", "update", "text", "cache")}
    with closing(Spool()) as spool:
        _join(folder, spool)
        learned = _check(spool, labels)
        for _ in range(bench.runs):
            whole_s, update_s, _ = _learn(spool)
            text_s = cheapest(*from_text).cpu_s - start_up_s
            cache_s = cheapest(*from_text, "--cache_file", cache).cpu_s - start_up_s
            print(
                f"pctr: {whole_s:.2f} s of CPU to read, order, queue, expand and update; {update_s:.2f} s to update. "
                f"Vowpal Wabbit, less {start_up_s:.2f} s of start-up: {text_s:.2f} s from text, {cache_s:.2f} s cached."
            )
            for name, spent_s in zip(seconds, (whole_s, update_s, text_s, cache_s), strict=True):
                seconds[name].append(spent_s)
    whole, update = ([learned / spent_s for spent_s in seconds[name]] for name in ("whole", "update"))
    text, cached = ([len(labels) / spent_s for spent_s in seconds[name]] for name in ("text", "cache"))
    report("learner from base features, to Vowpal Wabbit from text", whole, text, "examples", target=5)
    report("learner from expanded coordinates, to Vowpal Wabbit from its cache", update, cached, "examples")


def _write(folder, per_day):
    """Writes an event folder, and the same ads in Vowpal Wabbit's text format."""
    features, shown, clicked = {}, [], set()
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.jsonl").open("wb")) for name in STREAMS}
        for _, stream, user_id, line in sorted(load.events(_DAYS, 1, per_day)):
            event = orjson.loads(line)
            if stream == "requests":
                # The ids and the context go among the fields, since pctr makes more than a category of them.
                event["user"] = user = _as_text(event["user"] | event.pop("context") | {"id": user_id})
                for ad in event["ads"]:
                    ad["features"] = own = _as_text(ad["features"] | {"id": ad["ad_id"]})
                    features[event["request_id"], ad["ad_id"]] = (
                        f"|u {_tokens(user)} |a {_tokens(own)} {ad['advertiser_id']} p{ad['position']}"
                    )
            elif stream == "impressions":
                shown.append((event["request_id"], event["ad_id"]))
            else:
                clicked.add((event["request_id"], event["ad_id"]))
            files[stream].write(orjson.dumps(event) + b"\n")
    assert all(len(line.split()) == _FEATURES + 2 for line in features.values())
    (folder / "examples.vw").write_text("".join(f"{1 if ad in clicked else -1} {features[ad]}\n" for ad in shown))


def _as_text(fields):
    return {name: value if isinstance(value, list) else str(value) for name, value in fields.items()}


def _tokens(fields):
    """A letter stands for each field, so that Vowpal Wabbit has as little as possible to parse."""
    bags = (value if isinstance(value, list) else [value] for value in fields.values())
    return " ".join(f"{chr(ord('A') + number)}{value}" for number, bag in enumerate(bags) for value in bag)


def _join(folder, spool):
    with closing(Replay(_PLAIN, Selection())) as replay:
        PastEvents(folder, _PLAIN).feed(replay, print)
        for instances in replay.run(lambda _: None):
            kinds = instances.rows["kind"]
            spool.add(instances.take((kinds == NEGATIVE) | (kinds == POSITIVE)))


def _check(spool, labels):
    """Checks that both learn the same examples, and returns how many pctr learns. It also loads the kernels."""
    counts, sizes = dict.fromkeys((NEGATIVE, POSITIVE, LATE_CLICK), 0), set()

    def see(examples, rows):
        spans = examples.spans[: len(rows), 0][rows["kind"] != COUNT]
        sizes.update((spans[:, 1] - spans[:, 0]).tolist())
        for kind in counts:
            counts[kind] += int((rows["kind"] == kind).sum())

    *_, waiting = _learn(spool, see)
    ads, clicks = counts[NEGATIVE] + counts[POSITIVE], counts[POSITIVE] + counts[LATE_CLICK]
    assert (ads + (waiting == NEGATIVE).sum(), clicks + (waiting == POSITIVE).sum()) == (len(labels), labels.sum())
    assert sizes == {_FEATURES + 1}, f"pctr's examples have {sizes} coordinates"
    print(f"Both learn {len(labels):,} ads and {labels.sum():,} clicks, each with {_FEATURES} features and a bias.")
    print(f"The last {len(labels) - ads:,} of them are still in pctr's queue at the end, and are not counted for it.")
    return ads


def _learn(spool, see=lambda examples, rows: None):
    """Returns the CPU time in all and in the updates alone, and the kinds of the rows left in the queue."""
    method, update_s = METHODS["default"], 0.0

    def timed(model, examples, rows, *rest):
        nonlocal update_s
        see(examples, rows)
        started = time.process_time()
        method.learn(model, examples, rows, *rest)
        update_s += time.process_time() - started

    with patch.dict(METHODS, default=method._replace(learn=timed)):
        learner, started = Learner(ModelSpec.of(_PLAIN, DEFAULT_MODEL)), time.process_time()
        for instances in spool:
            learner.learn(instances)
        return time.process_time() - started, update_s, learner.pending.rows["kind"]
