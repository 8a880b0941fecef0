"""A worker's process: `python -m pipeline.agents NAME`, with its options on standard input. `pctr run` starts it."""

import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import NoReturn

import uvloop

from pipeline.errors import KafkaTrouble, PctrError
from pipeline.kafka.errors import MissingTopic
from pipeline.runtime.worker_options import EXIT_FATAL, EXIT_WITHOUT_KAFKA, HTTP, WorkerOptions
from pipeline.system import logs

log = logging.getLogger("pipeline")


def _work_of(name: str, options: WorkerOptions) -> Callable[[], Awaitable[None]]:
    """Each process imports only what it runs."""
    if name == HTTP:
        from pipeline.agents.http import HttpProcess

        return HttpProcess(options).run

    from pipeline.runtime.process import Runtime

    kind = name.partition(".")[0]
    return Runtime(getattr(import_module(f"pipeline.agents.{kind}"), f"{kind.title()}Role")(name, options)).run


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


def main() -> None:
    name = sys.argv[1]
    options = WorkerOptions.decode(sys.stdin.buffer.read())
    logs.configure(options.settings, name)
    uvloop.run(_run(name, options))


if __name__ == "__main__":
    main()
