"""`pctr demo`: the whole pipeline on this machine, learning from simulated traffic."""

import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from pipeline.cli.options import setting_flag, with_settings
from pipeline.errors import PctrError
from pipeline.settings import ROLES, Http, Security, Settings, Topics
from pipeline.times import DAY_MS, MINUTE_MS, now_ms

if TYPE_CHECKING:
    from pipeline.adapters.sending import EventSender
    from pipeline.agents.worker import Worker

# An hour of traffic at about 3,000 requests a second, with each second standing for ten minutes.
_REQUESTS, _USERS, _SIMULATED_MS = 10_800_000, 2000, 25 * DAY_MS
_SLICE_MS, _SLICE_S = 2 * MINUTE_MS, 0.2
_SHOW_EVERY_S = 1.0
_READY_WITHIN_S = 300.0


@click.command("demo")
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    metavar="N",
    help="Stops this long after it is ready. [default: at Ctrl-C, or after an hour]",
)
@setting_flag("--port", "http.port", metavar="P", help="The scorer's port. [default: 8080, or a free one]")
@with_settings
def command(seconds: float | None, settings: Settings) -> None:
    """Starts a local Kafka, every role and simulated traffic, and shows the model learning."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            _run(stack, settings, seconds)
        finally:
            click.echo("Stopping...", err=True)


def _run(stack: ExitStack, settings: Settings, seconds: float | None) -> None:
    from pipeline.adapters.broker import LocalBroker
    from pipeline.adapters.listening import listen
    from pipeline.adapters.sending import EventSender
    from pipeline.adapters.topics import create_topics
    from pipeline.agents.orders import Orders
    from pipeline.agents.status import Status
    from pipeline.agents.worker import Worker
    from pipeline.cli.demo_screen import screen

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
        http=http,
    )
    create_topics(settings)
    click.echo("Starting ingest, join, train and score. A first run also compiles them...", err=True)
    worker = stack.enter_context(Worker(list(ROLES), Orders(settings)))
    url = _wait_until_ready(worker)

    sender = stack.enter_context(closing(EventSender(settings)))
    status = stack.enter_context(closing(Status(settings)))
    show = stack.enter_context(screen(url, broker.address))
    started = shown_at = time.monotonic()
    for _ in _play(sender, settings):
        worker.tend()
        now = time.monotonic()
        is_over = seconds is not None and now >= started + seconds
        if now >= shown_at + _SHOW_EVERY_S or is_over:
            show(now - started, status.now())
            shown_at = now
        if is_over:
            return


def _wait_until_ready(worker: "Worker") -> str:
    # Not through a proxy that the environment may name.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _READY_WITHIN_S
    while time.monotonic() < deadline:
        worker.tend()
        with suppress(OSError), opener.open(f"{worker.url}/readyz", timeout=1):
            return str(worker.url)
        time.sleep(0.1)
    raise PctrError(f"The scorer was not ready after {_READY_WITHIN_S:.0f} s.")


def _play(sender: "EventSender", settings: Settings) -> Iterator[None]:
    """Sends a slice of simulated time, and then waits its turn."""
    from pipeline.evaluation.simulator import World, simulate

    # Far enough back that the last callback is not in the future.
    start_ms = (now_ms() - _SIMULATED_MS) // DAY_MS * DAY_MS - 3 * DAY_MS
    world, due_at = World(users=_USERS), time.monotonic()
    for part in simulate(
        _REQUESTS, start_ms=start_ms, duration_ms=_SIMULATED_MS, slots=settings.slots, slice_ms=_SLICE_MS, world=world
    ):
        sender.send_simulated(part)
        yield
        due_at = max(due_at + _SLICE_S, time.monotonic())
        time.sleep(max(0.0, due_at - time.monotonic()))
