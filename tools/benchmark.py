"""python -m tools.benchmark [--days 4] [--runs 3] [--no-peer]

Events per CPU-second for ingest, join and train together, exactly once through a local Kafka, on the peers' traffic.
It counts every process of the worker, but not the broker. Start-up is what the same command costs on empty topics.

The peer is Kafka Streams, exactly once, on the same topics in the same run. It only joins, and is timed once warm, over
the last three fifths of the events. Building it needs Maven.
"""

import argparse
import json
import re
import shutil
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

_PEERS = Path(__file__).with_name("peers")
_ROLES = ("ingest", "join", "train")


def build_peer(folder):
    shutil.copytree(_PEERS / "streams", folder)
    subprocess.run(["mvn", "-q", "compile", "dependency:copy-dependencies"], cwd=folder, check=True)
    return folder


def run_peer(folder, settings, instances):
    java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", "target/classes:target/dependency/*", "Job"]
    command = [*java, settings.bootstrap_servers, settings.prefix, "exactly_once_v2"]
    printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    singles = re.search(r"negative=(\d+) positive=(\d+)", printed).groups()
    events, seconds = re.search(r"steady: events=(\d+) cpu_s=(\S+)", printed).groups()
    rate = int(events) / float(seconds)
    print(
        f"Kafka Streams: {rate:,.0f} events per CPU-second; {singles[0]} negatives and {singles[1]} positives, "
        f"to our {instances['negative']} and {instances['positive']}",
        flush=True,
    )
    return rate


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--days", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="pctr-benchmark-") as name, LocalBroker(Path(name) / "kafka") as broker:

        def pipeline(prefix, **more):
            settings = Settings(bootstrap_servers=broker.address, prefix=prefix, state_dir=f"{name}/{prefix}", **more)
            create_topics(settings)
            return settings

        source = pipeline("load.")
        load = _PEERS / "load.py"
        subprocess.run([sys.executable, load, broker.address, source.prefix, str(options.days)], check=True)
        replayed = json.loads(output("replay", "--json", settings=source))
        events = sum(counts["read"] for counts in replayed["events"].values())
        inputs = Topics(
            **dict(zip(("requests", "impressions", "engagements"), TopicNames.of(source).inputs, strict=True))
        )
        # So that every kernel is compiled before anything is timed.
        cost_of_catching_up(replace(pipeline("warm."), topics=inputs), *_ROLES)

        peer = None if options.no_peer else build_peer(Path(name) / "streams")
        rates, peer_rates = [], []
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
            if peer:
                peer_rates.append(run_peer(peer, source, replayed["instances"]))
        print(f"Median: {statistics.median(rates):,.0f}. Each run's instance counts and checksum equal a replay's.")
        if peer:
            ours, theirs = statistics.median(rates), statistics.median(peer_rates)
            print(f"Kafka Streams' median: {theirs:,.0f}. The ratio is {ours / theirs:.2f}.")


if __name__ == "__main__":
    main()
