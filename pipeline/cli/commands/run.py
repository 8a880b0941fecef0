"""`pctr run`: one worker."""

import logging
import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from pipeline.cli.options.common import TIME, setting_flag, with_kafka_settings
from pipeline.cli.output.progress import progress
from pipeline.config.settings import ROLES, Settings
from pipeline.errors import KafkaTrouble, PctrError
from pipeline.system import logs
from pipeline.times import NEVER

if TYPE_CHECKING:
    from pipeline.agents.catch_up import CatchUp
    from pipeline.agents.worker import Worker

log = logging.getLogger(__name__)

_TEND_EVERY_S = 0.2
_PATIENCE_S = 60.0
"""How long --until-caught-up waits for a cluster that has gone away."""
_REMIND_EVERY_S = 30.0
_ASK_KAFKA_EVERY_S = 1.0
_EXAMPLES = """\b
Examples:
  pctr run                              every role, in one worker
  pctr run score --port 8080            just a scorer
  pctr run ingest join --port 8081      these roles, with a dashboard and /metrics
  pctr run --until-caught-up            processes what is in the topics, and exits
"""


@click.command("run", epilog=_EXAMPLES)
@click.argument("roles", nargs=-1, type=click.Choice(ROLES), metavar="[ROLE]...")
@setting_flag("--state-dir", "state_dir", metavar="D", help="This worker's local state. [default: pctr-state]")
@setting_flag("--port", "http.port", metavar="P", help="The HTTP port. [default: 8080, or a free one]")
@setting_flag("--host", "http.host", metavar="ADDRESS", help="The HTTP address. [default: 127.0.0.1]")
@setting_flag("--log-format", "log_format", metavar="text|json", help="The form of the log. [default: text]")
@click.option("--until-caught-up", is_flag=True, help="Exits once all that is in the topics now has been processed.")
@click.option("--since", type=TIME, default=NEVER, help="On a first start, skips events before this time.")
@with_kafka_settings
def command(roles: tuple[str, ...], until_caught_up: bool, since: int, settings: Settings) -> None:
    """Runs one worker, with a process for each ROLE: ingest, join, train, score or monitor. By default, all.

    More workers share the load. SIGTERM or Ctrl-C finishes the work in hand. It serves HTTP if it scores or monitors,
    or is given a port. A worker that has run before starts even while Kafka is down, and scores from its disk.
    """
    with logs.supervising(settings):
        _run(roles, until_caught_up, since, settings)


def _run(roles: tuple[str, ...], until_caught_up: bool, since: int, settings: Settings) -> None:
    from pipeline.agents.worker import Worker
    from pipeline.kafka.topics import require_topics
    from pipeline.runtime.worker_options import WorkerOptions
    from pipeline.storage.word_vectors import ready_to_learn

    chosen = [role for role in ROLES if role in (roles or ROLES)]
    # Each trainer loads its own vectors. This is so that a mistake is one line, before any process starts.
    ready_to_learn(settings, None if "train" in chosen else ())
    if until_caught_up:
        from pipeline.agents.catch_up import CatchUp

        require_topics(settings)
        with (
            closing(CatchUp(settings, chosen)) as goal,
            Worker(chosen, WorkerOptions(settings, since, goal.ends)) as worker,
        ):
            _announce(chosen, worker)
            _catch_up(worker, goal, logged=settings.log_format == "json")
        log.info("Caught up.")
        return
    worker = Worker(chosen, WorkerOptions(settings, since))
    # On a first start, no answer from Kafka or a missing topic is most likely a mistyped address or prefix.
    worker.holds_roles = worker.has_run_before
    if not worker.holds_roles and (refusal := _trouble(worker, settings)):
        if isinstance(refusal, KafkaTrouble) or not (worker.outlasts_roles and _has_versions(settings)):
            raise refusal
        worker.holds_roles = True
    try:
        with worker:
            trouble = _trouble(worker, settings) if worker.holds_roles else None
            _announce(chosen, worker)
            if trouble:
                _wait_for_kafka(worker, settings, trouble)
            worker.holds_roles = False
            while True:
                worker.tend()
                time.sleep(_TEND_EVERY_S)
    except KeyboardInterrupt:
        log.info("Stopped.")


def _trouble(worker: Worker, settings: Settings) -> PctrError | None:
    """Returns why the roles cannot start yet, if this worker can wait for that to end. Otherwise it raises."""
    from pipeline.kafka.errors import MissingTopic
    from pipeline.kafka.topics import require_topics

    try:
        require_topics(settings)
    except PctrError as trouble:
        if worker.outlasts_roles or isinstance(trouble, KafkaTrouble | MissingTopic):
            return trouble
        raise
    return None


def _has_versions(settings: Settings) -> bool:
    from pipeline.kafka.clients import Cluster
    from pipeline.kafka.topics import TopicNames

    cluster = Cluster(settings)
    return any(cluster.end_offsets(cluster.existing([TopicNames.of(settings).models])).values())


def _wait_for_kafka(worker: Worker, settings: Settings, trouble: PctrError | None) -> None:
    said = None
    while trouble:
        if str(trouble) != said:
            until = "it answers" if isinstance(trouble, KafkaTrouble) else "that is put right"
            log.warning("%s The roles will start once %s.", said := str(trouble), until)
        worker.tend()
        time.sleep(_ASK_KAFKA_EVERY_S)
        trouble = _trouble(worker, settings)
    log.info("Kafka answers. Starting the roles.")


def _announce(roles: list[str], worker: Worker) -> None:
    dashboard = f" Dashboard at {worker.url}/" if worker.url else ""
    scoring = f" and scoring at {worker.url}/v1/score" if "score" in roles else ""
    log.info("Running %s.%s%s", ", ".join(roles), dashboard, scoring)


def _catch_up(worker: Worker, goal: CatchUp, *, logged: bool) -> None:
    answered_at = reminded_at = time.monotonic()
    shown = 0
    with progress("Reading the topics", goal.size, logged=logged) as advance:
        while True:
            worker.tend()
            try:
                role = goal.waiting_for()
            except KafkaTrouble:
                if time.monotonic() > answered_at + _PATIENCE_S:
                    raise
                continue
            if role is None and (lost := goal.lost()):
                raise PctrError(f"Caught up, but retention had deleted {lost:,} records before they were read.")
            if role is None and goal.resets():
                raise PctrError("Caught up, but a topic had been truncated or made again. The log above says which.")
            if role is None:
                return
            answered_at = time.monotonic()
            if (ingested := goal.ingested()) > shown:
                advance(ingested - shown)
                shown, reminded_at = ingested, answered_at
            elif answered_at > reminded_at + _REMIND_EVERY_S:
                log.info("Waiting for %s. `pctr status` shows its lag.", role)
                reminded_at = answered_at
            time.sleep(_TEND_EVERY_S)
