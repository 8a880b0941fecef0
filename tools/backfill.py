"""python -m tools.backfill [--days 4 40] [--requests-per-day 100000]

Memory and local disk of a worker that starts with that many days of simulated traffic waiting in the topics.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from pipeline.config.settings import Settings
from pipeline.evaluation.simulator import World, simulate
from pipeline.kafka.local_broker import LocalBroker
from pipeline.kafka.sender import EventSender
from pipeline.kafka.topics import create_topics
from pipeline.times import DAY_MS
from tools.harness import read_status
from tools.measuring import cost_of_catching_up


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--days", type=int, nargs="+", default=[4, 40])
    parser.add_argument("--requests-per-day", type=int, default=100_000)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="pctr-backfill-") as name, LocalBroker(Path(name) / "kafka") as broker:
        for days in options.days:
            settings = Settings(bootstrap_servers=broker.address, prefix=f"days{days}.", state_dir=f"{name}/{days}")
            create_topics(settings)
            with closing(EventSender(settings)) as sender:
                for part in simulate(
                    days * options.requests_per_day, duration_ms=days * DAY_MS, world=World(users=20_000)
                ):
                    sender.send_simulated(part.events)
                sender.flush()
            cost = cost_of_catching_up(settings, "ingest", "join", "train")
            events = read_status(settings)["events"].values()
            read, late = (sum(counts[name] for counts in events) for name in ("read", "late"))
            memory = ", ".join(f"{role} {cost.peak_mb[role]} MB" for role in ("ingest", "join", "train"))
            quarters = ", ".join(str(part.max()) for part in np.array_split(np.array(cost.disk_mb), 4))
            print(
                f"{days} days, {read:,} events, {late} late, in {cost.wall_s:.0f} s. Peak memory: {memory}. "
                f"Peak disk in each quarter of the run: {quarters} MB.",
                flush=True,
            )


if __name__ == "__main__":
    main()
