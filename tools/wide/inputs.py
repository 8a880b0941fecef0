"""Event folders of unusual shapes, each a change to simulated traffic, and their sizes."""

import csv
import random
from contextlib import ExitStack
from typing import NamedTuple

import orjson

from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator import World, simulate
from pipeline.times import HOUR_MS
from tools.measuring import total_bytes

SMALL_SHARE = 0.02
ORDINARY = "ordinary"

_SCRIPTS = (
    "абвгдежзиклмнопрстуя",
    "ابتثجحخدذرزسشصعفقلمن",
    "कखगचजटडतदनपबमयरलवसह",
    "的一是不了人我在有他这中大来上国个到说们",
)


def _many_ads(request, rng):
    """The added ads are never shown."""
    for number in rng.sample(range(5000), 300 - len(request["ads"])) if request["ads"] else ():
        request["ads"].append(request["ads"][0] | {"ad_id": f"more{number}", "position": len(request["ads"]) + 1})


def _many_features(request, rng):
    for ad in request["ads"]:
        kinds = lambda: f"c{rng.randrange(50)}", lambda: round(rng.expovariate(0.1), 3), lambda: rng.randrange(1000)
        ad["features"] = {f"field{number}": kinds[number % 3]() for number in range(200)}


def _long_text(request, rng):
    letters = rng.choice(_SCRIPTS)

    def text(words):
        return " ".join("".join(rng.choices(letters, k=4)) for _ in range(words))

    request["context"]["posts"] = [text(100) for _ in range(3)]
    for ad in request["ads"]:
        ad["text"] = text(300)


def _in_arms(request, _):
    request["arm"] = "ab"[int(request["user_id"][1:]) % 2]
    for ad in request["ads"]:
        ad["price"] = ad["bid"]


class Shape(NamedTuple):
    requests: int
    """Of its large input."""
    change: object = lambda request, rng: None
    simulated: dict = {}  # noqa: RUF012
    every_event: dict = {}  # noqa: RUF012


SHAPES = {
    ORDINARY: Shape(200_000, _in_arms),
    "300 ads": Shape(2000, _many_ads),
    "200 features": Shape(25_000, _many_features),
    "non-Latin text": Shape(15_000, _long_text),
    "30% clicks": Shape(150_000, simulated={"world": World(click_rate=0.3)}),
    "one bot": Shape(150_000, simulated={"duration_ms": 8 * HOUR_MS}, every_event={"user_id": "bot"}),
}


class Input(NamedTuple):
    folder: object
    size: dict
    """In events, ads and bytes."""


def inputs(bench, name=ORDINARY, share=1.0):
    """The small one and the large one."""
    large = max(80, bench.scaled(SHAPES[name].requests * share))
    return [_input(bench, name, max(40, requests)) for requests in (round(large * SMALL_SHARE), large)]


def _input(bench, name, requests):
    folder = bench.cached(f"{name.replace(' ', '-')}-{requests}", lambda folder: _write(folder, SHAPES[name], requests))
    return Input(folder, orjson.loads((folder / "size.json").read_bytes()))


def _write(folder, shape, requests):
    rng, size = random.Random(0), {"event": 0, "ad": 0}
    with ExitStack() as stack:
        files = {stream: stack.enter_context((folder / f"{stream}.jsonl").open("wb")) for stream in STREAMS}
        for part in simulate(requests, seed=7, **shape.simulated):
            for _, stream, _, line in part.events:
                event = orjson.loads(line) | shape.every_event
                if stream == "requests":
                    shape.change(event, rng)
                    size["ad"] += len(event["ads"])
                size["event"] += 1
                files[stream].write(orjson.dumps(event) + b"\n")
    (folder / "size.json").write_bytes(orjson.dumps(size | {"byte": total_bytes(folder.iterdir())}))


def requests_of(folder):
    """Those with ads."""
    with (folder / "requests.jsonl").open("rb") as lines:
        yield from (request for request in map(orjson.loads, lines) if request["ads"])


def table_of(bench, folder):
    """A CSV file with a row for each ad."""

    def write(cache):
        rng = random.Random(0)
        rows = (
            {"time": request["timestamp"], "request": request["request_id"], "user": request["user_id"]}
            | {"ad": ad["ad_id"], "click": int(rng.random() < 0.02), "text": ad["text"], **ad["features"]}
            | {name: request["user"][name] for name in ("country", "gender", "age", "followers")}
            for request in requests_of(folder)
            for ad in request["ads"]
        )
        with (cache / "table.csv").open("w") as file:
            first = next(rows)
            csv.writer(file).writerows([first, first.values()])
            csv.writer(file).writerows(row.values() for row in rows)

    return bench.cached(f"table-{folder.name}", write) / "table.csv"
