"""`pctr demo`: runs the whole pipeline on this machine, learning from simulated traffic."""

import tempfile
import time
import urllib.request
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from pipeline.cli.options.common import NumberRange, setting_flag, with_settings
from pipeline.config.settings import ROLES, Arm, Experiment, Http, Mappings, Security, Settings, Topics
from pipeline.errors import PctrError
from pipeline.times import DAY_MS, MINUTE_MS, Duration, now_ms

if TYPE_CHECKING:
    from pipeline.agents.worker import Worker

# This is an hour of traffic at about 600 auctions a second, with each second standing for ten minutes.
_REQUESTS, _USERS, _SIMULATED_MS = 2_160_000, 400, 25 * DAY_MS
_TICK_MS, _TICK_S = 2 * MINUTE_MS, 0.2
_CLICK_RATE = 0.05
"""This is higher than the simulator's usual, so that there is something to learn from within seconds."""
_ARMS = {"half-random": Arm(bins="0-99", random_share=0.5), "ranked": Arm(bins="100-199")}
_EXAMPLES = """\b
Examples:
  pctr demo
  pctr demo --seconds 60 --port 8000
"""
_SHOW_EVERY_S = 1.0
_READY_WITHIN_S = 300.0


@click.command("demo", epilog=_EXAMPLES)
@click.option(
    "--seconds",
    type=NumberRange(0),
    metavar="N",
    help="Stops this long after it is ready. [default: at Ctrl-C, or after an hour]",
)
@setting_flag(
    "--port", "http.port", metavar="P", help="The port of the auction and the dashboard. [default: 8080, or a free one]"
)
@with_settings
def command(seconds: float | None, settings: Settings) -> None:
    """Starts a local Kafka, every role and an A/B test on simulated users, and shows the model learning."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            _run(stack, settings, seconds)
        finally:
            click.echo("Stopping...", err=True)


def _run(stack: ExitStack, settings: Settings, seconds: float | None) -> None:
    from pipeline.agents.worker import Worker
    from pipeline.cli.output.demo_screen import screen
    from pipeline.kafka.local_broker import LocalBroker
    from pipeline.kafka.topics import create_topics
    from pipeline.ops.status import CheckpointStatusReader
    from pipeline.runtime.worker_options import WorkerOptions
    from pipeline.serving.listening import listen

    http = Http(port=settings.http.port)
    listen(http).close()
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pctr-demo-")))
    click.echo("Starting Apache Kafka...", err=True)
    broker = stack.enter_context(LocalBroker(folder / "kafka"))
    # Whatever the config says of a real cluster, the demo stays on its own.
    settings = replace(
        settings,
        bootstrap_servers=broker.address,
        prefix=Settings().prefix,
        state_dir=str(folder / "state"),
        security=Security(),
        topics=Topics(),
        mapping=Mappings(),
        http=http,
        # A tick's calls are made concurrently, and so reach Kafka in any order.
        join=replace(settings.join, max_disorder=Duration(max(settings.join.max_disorder, 2 * _TICK_MS))),
    )
    if not settings.arms:
        settings = replace(settings, arms=_ARMS, experiment=Experiment(baseline=next(iter(_ARMS))))
    create_topics(settings)
    click.echo("Starting every role. A first run also compiles them...", err=True)
    worker = stack.enter_context(Worker(list(ROLES), WorkerOptions(settings)))
    url = _wait_until_ready(worker)

    status = stack.enter_context(closing(CheckpointStatusReader(settings)))
    show = stack.enter_context(screen(url, settings))
    # Reading the status takes many trips to Kafka, and the traffic does not wait for them.
    reader = stack.enter_context(ThreadPoolExecutor(1))
    reading = reader.submit(status.read)
    started = shown_at = time.monotonic()
    for _ in stack.enter_context(closing(_play(url, settings))):
        worker.tend()
        now = time.monotonic()
        if seconds is not None and now >= started + seconds:
            break
        if now >= shown_at + _SHOW_EVERY_S and reading.done():
            show(now - started, reading.result())
            reading, shown_at = reader.submit(status.read), now
    show(time.monotonic() - started, reader.submit(status.read).result())


def _wait_until_ready(worker: Worker) -> str:
    # The environment may name a proxy, which could not reach this machine's loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _READY_WITHIN_S
    while time.monotonic() < deadline:
        worker.tend()
        with suppress(OSError), opener.open(f"{worker.url}/readyz", timeout=1):
            return str(worker.url)
        time.sleep(0.1)
    raise PctrError(f"The scorer was not ready after {_READY_WITHIN_S:.0f} s.")


def _play(url: str, settings: Settings) -> Generator[None]:
    """Serves one tick of simulated time at each step, and sleeps so that it keeps to the demo's pace."""
    from pipeline.evaluation.simulator import World
    from pipeline.evaluation.simulator.ad_server import AdServer
    from pipeline.evaluation.simulator.market import Market

    # The start is far enough back that the last callback is not in the future.
    start_ms = (now_ms() - _SIMULATED_MS) // DAY_MS * DAY_MS - 3 * DAY_MS
    world = World(users=_USERS, click_rate=_CLICK_RATE)
    market, due_at = Market(_REQUESTS, 0, start_ms, _SIMULATED_MS, settings.slots, world), time.monotonic()
    with closing(AdServer(url, market)) as ad_server:
        for asked in market.ticks(_TICK_MS):
            ad_server.serve(asked)
            yield
            due_at = max(due_at + _TICK_S, time.monotonic())
            time.sleep(max(0.0, due_at - time.monotonic()))
