"""The program that `pctr run` starts. It imports the worker's roles once, and forks a process for each."""

import gc
import logging
import os
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import NoReturn

import uvloop

from pipeline.agents.http import HttpProcess
from pipeline.errors import KafkaTrouble, PctrError
from pipeline.kafka.errors import MissingTopic
from pipeline.runtime.process import Runtime
from pipeline.runtime.worker_options import EXIT_FATAL, EXIT_WITHOUT_KAFKA, HTTP, WorkerOptions
from pipeline.system import fork_server, logs

log = logging.getLogger("pipeline")


def _prepare(encoded: bytes) -> Callable[[str], None]:
    options = WorkerOptions.decode(encoded)
    logs.configure(options.settings, logs.SUPERVISOR)
    for role in options.roles:
        import_module(f"pipeline.agents.{role}")
    # A collection in a forked process would otherwise copy every page that holds an object.
    gc.freeze()

    def run(name: str) -> None:
        logs.configure(options.settings, name)
        uvloop.run(_run(name, options))

    return run


def _work_of(name: str, options: WorkerOptions) -> Callable[[], Awaitable[None]]:
    if name == HTTP:
        return HttpProcess(options).run

    role = name.partition(".")[0]
    return Runtime(getattr(import_module(f"pipeline.agents.{role}"), f"{role.title()}Role")(name, options)).run


async def _run(name: str, options: WorkerOptions) -> NoReturn:
    status = 0
    try:
        work = _work_of(name, options)
        # Collections would otherwise walk every object that Faust and numba have made, many times a second.
        gc.freeze()
        if name != HTTP:  # where rare long pauses are worse than frequent short ones
            gc.set_threshold(200_000, 50, 100)
        await work()
    except PctrError as error:
        log.error("%s", error)
        can_wait = isinstance(error, KafkaTrouble) or (isinstance(error, MissingTopic) and not options.ends)
        status = EXIT_WITHOUT_KAFKA if can_wait else EXIT_FATAL
    except OSError as error:
        log.error("%s", error)
        status = 1
    except Exception:
        log.exception("Failed.")
        status = 1
    # All that matters is committed, and threads that are waiting on Kafka would hold up an ordinary exit.
    logging.shutdown()
    os._exit(status)


if __name__ == "__main__":
    fork_server.serve(_prepare)
