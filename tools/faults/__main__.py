"""python -m tools.faults [--faults N] [--seed S] [--brokers 3] [--only KIND,...] [--break-commit-order ROLE]

The seed fixes the traffic and the order of the faults, but not the moment at which each lands.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from pipeline.config.settings import ROLES, Join, Model, Settings
from pipeline.kafka.quality import QualityReader
from pipeline.kafka.topics import create_topics
from pipeline.monitor.time_series import SPANS
from pipeline.system.processes import interrupt_on_sigterm
from pipeline.times import Duration
from tools.brokers import Brokers
from tools.faults.kinds import WEIGHTS
from tools.faults.load import Load
from tools.faults.scene import Scene
from tools.harness import differences_from_replay, output, read_status, tailed


def run(folder, faults, seed, brokers=1, broken_role=None):
    """Gives what is wrong at the end. Each fault is a function of the scene."""
    # Short windows, so that the run sees many of them expire.
    windows = dict.fromkeys(("label_window", "pseudo_window"), Duration.parse("1h"))
    with Brokers(folder, brokers) as kafka:
        settings = Settings(
            bootstrap_servers=kafka.address,
            state_dir=str(folder / "worker-0"),
            join=Join(**windows, allowed_lateness=Duration.parse("10m"), cache_mb=1),
            models={"default": Model(bits=18)},
        )
        create_topics(settings)
        scene, done = Scene(settings, kafka, folder, random.Random(seed), broken_role), 0
        with closing(scene), closing(load := Load(settings, seed, folder / "events")):
            scene.load = load
            scene.wait_until_working()
            for fault in faults:
                time.sleep(scene.random.random() / 2)
                if what := fault(scene):
                    done += 1
                    print(f"{done:4}  {what}; working again after {scene.wait_until_working():.1f} s", flush=True)
                else:
                    print(f"      skipped {fault.__name__}: it cannot be done here", flush=True)
        output("run", "--until-caught-up", "--port", 0, settings=settings)
        problems, status = (
            differences_from_replay(settings, folder, scene.resets and load.folder),
            read_status(settings),
        )
        if (read := sum(counts["read"] for counts in status["events"].values())) != load.events:
            problems.append(f"{read} events were read, of {load.events} sent")
        if status["lost"]:
            problems.append(f"records were reported lost: {status['lost']}")
        if (reported := {name.split()[0] for name in status["resets"]}) != scene.resets:
            problems.append(f"{reported} were reported truncated or made again, and {scene.resets} were")
        if (obeyed := [each["origin"] for each in tailed("models", settings) if each["origin"]]) != scene.rewinds:
            problems.append(f"the trainer carried out {obeyed}, and was asked for {scene.rewinds}")
        problems += _faults_of_monitor(settings, status)
        model = status["models"]["default"]
        print(
            f"{done} faults, {load.events:,} events, {sum(status['instances'].values()):,} instances, "
            f"{model['version']:,} versions, checksum {model['checksum']}"
        )
        return problems


def _faults_of_monitor(settings, status):
    """The status has been compared with a replay, so it can stand for one."""
    with closing(QualityReader(settings)) as reader:
        figures = reader.now("30d")
    if len(figures["series"]) >= SPANS["30d"].buckets:
        print("The monitor is not checked: the run has outlasted its longest span.")
        return []
    expected = {
        "requests": status["events"]["requests"]["used"],
        "impressions": status["instances"]["negative"],
        "clicks": status["instances"]["positive"],
    }
    found = {name: figures["total"][name] for name in expected}
    return [] if found == expected else [f"the monitor counted {found}, not {expected}"]


def main():
    kinds = {kind.__name__: kind for kind in WEIGHTS}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--only", type=lambda text: [kinds[name] for name in text.split(",")], help=", ".join(kinds))
    parser.add_argument(
        "--break-commit-order",
        choices=ROLES,
        help="that role commits its output before its position, to show that a run can fail",
    )
    options = parser.parse_args()

    chosen, draw = options.only or list(WEIGHTS), random.Random(options.seed)
    # Each kind once, if there is room, and then by weight.
    faults = chosen + draw.choices(chosen, [WEIGHTS[kind] for kind in chosen], k=options.faults)
    faults = draw.sample(faults[: options.faults], options.faults)
    folder = Path(tempfile.mkdtemp(prefix="pctr-faults-"))
    print(f"The workers' logs are in {folder}, which is kept if the run fails.", flush=True)
    with interrupt_on_sigterm():
        problems = run(folder, faults, options.seed, options.brokers, options.break_commit_order)
    print("\n".join(f"FAILED: {problem}" for problem in problems) or "The same as a replay.")
    if not problems:
        shutil.rmtree(folder)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
