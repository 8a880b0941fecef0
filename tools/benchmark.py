"""python -m tools.benchmark [--days 4] [--runs 3]

Events per CPU-second for ingest, join and train together, exactly once through a local Kafka, on the peers' traffic.
It counts every process of the worker, but not the broker. Start-up is what the same command costs on empty topics.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from msgspec.structs import replace

from pipeline.adapters.broker import LocalBroker
from pipeline.adapters.topics import TopicNames, create_topics
from pipeline.agents.status import read_status
from pipeline.settings import Settings, Topics
from tools.harness import output
from tools.measuring import cost_of_catching_up, cpu_s

_ROLES = ("ingest", "join", "train")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--days", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="pctr-benchmark-") as name, LocalBroker(Path(name) / "kafka") as broker:

        def pipeline(prefix, **more):
            settings = Settings(bootstrap_servers=broker.address, prefix=prefix, state_dir=f"{name}/{prefix}", **more)
            create_topics(settings)
            return settings

        source = pipeline("load.")
        load = Path(__file__).parent / "peers" / "load.py"
        subprocess.run([sys.executable, load, broker.address, source.prefix, str(options.days)], check=True)
        replayed = json.loads(output("replay", "--json", settings=source))
        events = sum(counts["read"] for counts in replayed["events"].values())
        inputs = Topics(
            **dict(zip(("requests", "impressions", "engagements"), TopicNames.of(source).inputs, strict=True))
        )
        # So that every kernel is compiled before anything is timed.
        cost_of_catching_up(replace(pipeline("warm."), topics=inputs), *_ROLES)

        rates = []
        for run in range(options.runs):
            start_up_s = sum(cost_of_catching_up(pipeline(f"empty{run}."), *_ROLES).cpu_s.values())
            settings, broker_s = pipeline(f"run{run}.", topics=inputs), cpu_s(psutil.Process(broker.pid))
            cost = cost_of_catching_up(settings, *_ROLES)
            broker_s, total_s = cpu_s(psutil.Process(broker.pid)) - broker_s, sum(cost.cpu_s.values())
            status = read_status(settings)
            assert status["instances"] == replayed["instances"], status
            assert status["models"]["default"]["checksum"] == replayed["models"]["default"]["checksum"], status
            rates.append(events / (total_s - start_up_s))
            roles = ", ".join(f"{role} {cost.cpu_s[role]:.1f} s and {cost.peak_mb[role]} MB" for role in cost.peak_mb)
            print(
                f"{rates[-1]:,.0f} events per CPU-second "
                f"({events / total_s:,.0f} with {start_up_s:.1f} s of start-up); "
                f"{cost.wall_s:.1f} s of wall time; {roles}; the broker {broker_s:.1f} s",
                flush=True,
            )
        print(f"Median: {statistics.median(rates):,.0f}. Each run's instance counts and checksum equal a replay's.")


if __name__ == "__main__":
    main()
