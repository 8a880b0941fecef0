"""Event folders with one known cause of clicks, and the commands that study them."""

import json
from random import Random

from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.streams import STREAMS
from pipeline.times import MINUTE_MS, SECOND_MS

START_MS = 1_767_225_600_000


def write_log(folder, requests, chance, *, every_ms=5 * MINUTE_MS, decorate=lambda request, random: None):
    """Two ads a request, both shown. `chance(request, ad)` is that of a click, which comes within two minutes."""
    random, events = Random(0), {stream: [] for stream in STREAMS}
    for number in range(requests):
        ids = {"request_id": f"r{number}", "user_id": f"u{random.randrange(300)}"}
        at_ms = START_MS + number * every_ms
        ads = [
            {
                "ad_id": f"a{ad}",
                "advertiser_id": f"v{random.randrange(20)}",
                "position": position,
                "topics": random.sample(["tea", "golf", "jazz", "cars"], random.randrange(3)),
            }
            for position, ad in enumerate(random.sample(range(40), 2), 1)
        ]
        user, context = {"age": random.randrange(18, 80)}, {"device": random.choice(["ios", "web"])}
        request = ids | {"timestamp": at_ms, "user": user, "context": context, "ads": ads}
        decorate(request, random)
        events["requests"].append(request)
        for ad in ads:
            callback = ids | {"ad_id": ad["ad_id"]}
            events["impressions"].append(callback | {"timestamp": at_ms + SECOND_MS})
            if random.random() < chance(request, ad):
                events["engagements"].append(callback | {"timestamp": at_ms + random.randrange(2, 120) * SECOND_MS})
    folder.mkdir(exist_ok=True)
    for stream, lines in events.items():
        (folder / f"{stream}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def by_device(request, ad):
    return 0.4 if request["context"]["device"] == "ios" else 0.04


def pctr(command, folder, *flags):
    arguments = [command, folder, "--set", "models.default.bits=14", *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def output_of(command, folder, *flags):
    result = pctr(command, folder, *flags)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_of(command, folder, *flags):
    return json.loads(output_of(command, folder, "--json", *flags))


def objects_in(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]
