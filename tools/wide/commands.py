"""Every command but `demo` and `broker`, which run until they are stopped. The yardstick is a plain replay."""

import sys

import orjson

from pipeline.config.settings import ROLES
from tools.harness import environment_for, output, read_status
from tools.measuring import measured, measured_pctr
from tools.wide.gaps import gap_table
from tools.wide.inputs import inputs, requests_of, table_of
from tools.workbench import LEARNING_ROLES, TINY, verdict

_TARGETS_S = {"--help": 0.3, "a tiny replay": 2.0}
_SHARE_FOR_STUDIES = 0.15
"""Those that learn the log many times over get less of it."""
_SEND = """
import sys, pipeline
with pipeline.Sender() as sender, open(sys.argv[1], "rb") as lines:
    for line in lines:
        sender.requests(line)
"""


def start(bench):
    """The least of three runs, of which the first may compile kernels."""
    for (name, target_s), arguments in zip(
        _TARGETS_S.items(), (["--help"], ["replay", bench.simulated(TINY)]), strict=True
    ):
        usage = min((measured_pctr(*arguments) for _ in range(3)), key=lambda usage: usage.wall_s)
        print(f"{name}: {usage}; under {target_s} s is {verdict(usage.wall_s < target_s)}")
    print(f"init: {measured_pctr('init', cwd=bench.scratch)}")


def _first_request(bench, folder):
    (file := bench.new_path()).write_bytes(orjson.dumps(next(requests_of(folder))))
    return file


def on_folders(bench):
    """`simulate` and `simulate-experiment` make about as many requests as the input has ads."""
    new, columns = (
        bench.new_path,
        [word for name in ("time", "ad", "click", "user", "request") for word in (f"--{name}", name)],
    )
    once = {
        "replay": lambda it: ["replay", it.folder],
        "replay --instances": lambda it: ["replay", it.folder, "--instances", new()],
        "replay --predictions": lambda it: ["replay", it.folder, "--predictions", new()],
        "validate": lambda it: ["validate", it.folder],
        "experiment": lambda it: ["experiment", it.folder, "--baseline", "a", "--split", "a=1,b=1"],
        "import": lambda it: ["import", table_of(bench, it.folder), "--output", new(), *columns],
    }
    studies = {
        "replay --method all": lambda it: ["replay", it.folder, "--method", "all"],
        "replay --report": lambda it: ["replay", it.folder, "--report", f"{new()}.html"],
        "replay --save-model": lambda it: ["replay", it.folder, "--save-model", new()],
        "explain --replay": lambda it: ["explain", _first_request(bench, it.folder), "--replay", it.folder],
        "tune": lambda it: ["tune", it.folder],
        "sweep": lambda it: ["sweep", it.folder],
        "ablate": lambda it: ["ablate", it.folder],
        "simulate": lambda it: ["simulate", new(), "--requests", it.size["ad"]],
        "simulate-experiment": lambda it: ["simulate-experiment", "--requests", max(TINY, it.size["ad"])],
    }
    groups = (once, inputs(bench)), (studies, inputs(bench, share=_SHARE_FOR_STUDIES))
    output("replay", bench.simulated(TINY), "--method", "all")  # compiles kernels
    with gap_table() as add:
        for cases, given in groups:
            for name, arguments in cases.items():
                add(name, lambda it, arguments=arguments: measured_pctr(*arguments(it)), given)


def on_topics(bench):
    """In the order of a pipeline's life, so each works on what those before it left."""
    bench.start_up(*ROLES)
    given, to_end = inputs(bench, share=0.5), ("--json", "--from-beginning", "--exit-at-end")
    pipelines = {it.folder: bench.settings() for it in given}

    def version(it):
        return read_status(pipelines[it.folder])["models"]["default"]["version"]

    def model_file(it):
        return f"{pipelines[it.folder].state_dir}.model"

    def send(it):
        return measured(
            sys.executable, "-c", _SEND, it.folder / "requests.jsonl", env=environment_for(bench.pipeline())
        )

    cases = {
        "replay of a folder": lambda it: ["replay", it.folder],
        "topics create": lambda _: ["topics", "create"],
        "topics check": lambda _: ["topics", "check"],
        "produce": lambda it: ["produce", it.folder],
        "replay of the topics": lambda _: ["replay"],
        "run ingest join train": lambda _: ["run", *LEARNING_ROLES, "--until-caught-up"],
        "run score": lambda _: ["run", "score", "--until-caught-up"],
        "run monitor": lambda _: ["run", "monitor", "--until-caught-up"],
        "status": lambda _: ["status"],
        "tail models": lambda _: ["tail", "models", *to_end],
        "tail instances": lambda _: ["tail", "instances", *to_end],
        "tail predictions": lambda _: ["tail", "predictions", *to_end],
        "dead-letters": lambda _: ["dead-letters"],
        "explain": lambda it: ["explain", _first_request(bench, it.folder)],
        "model list": lambda _: ["model", "list"],
        "model export": lambda it: ["model", "export", model_file(it)],
        "model pin": lambda it: ["model", "pin", version(it)],
        "model unpin": lambda _: ["model", "unpin"],
        "model rewind": lambda it: ["model", "rewind", version(it)],
        "model import": lambda it: ["model", "import", model_file(it)],
    }
    with gap_table() as add:
        for name, arguments in cases.items():
            add(name, lambda it, of=arguments: measured_pctr(*of(it), settings=pipelines[it.folder]), given)
        add("Sender, a request a call", send, given)
