"""Times ingest, join and train through Kafka, exactly once, against peers that only join.

The broker is counted apart. pctr's CPU is that of every process of the worker, less what the same command costs on
empty topics.
"""

import hashlib
import json
import re
import shutil
import sys

from pipeline.config.settings import Join
from tools.benchmark.ratios import report
from tools.harness import output, read_status
from tools.measuring import cost_of_catching_up, cpu_s, measured
from tools.workbench import LEARNING_ROLES, PEERS, events_read, figures_in, verdict

_QUIX = "quixstreams==3.28.*"
_PEERS_RULES = Join(pairing="on_click", max_pseudo_pairs=1000)
"""The peers pair an ad only as it is clicked, and with any number of others."""
_PAIR_TOLERANCE = 0.002
"""They measure a pair's window from the skipped ad's impression, not its request, and break ties by arrival."""


def streams(bench):
    """Kafka Streams is exactly once too, and is timed once warm, over the last three fifths of the events."""
    source = b"".join(file.read_bytes() for file in sorted((PEERS / "streams").iterdir()))
    folder = bench.cached(f"streams-{hashlib.sha256(source).hexdigest()[:8]}", _build_streams)
    java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{folder}/target/classes:{folder}/target/dependency/*"]

    def rate(printed):
        steady = figures_in(re.search(r"steady:.*", printed)[0])
        return steady["events"] / steady["cpu_s"]

    ours_mb, theirs_mb = _compare(bench, "Kafka Streams", [*java, "Job"], "exactly_once_v2", rate, target=2)
    print(f"MEMORY of the join: {ours_mb:,} MB to {theirs_mb:,} MB; no more is {verdict(ours_mb <= theirs_mb)}")


def quix(bench):
    """Quix Streams runs at least once, which is its faster mode, and the time of its imports is taken off."""
    python = bench.cached("quix-3.28", _install_quix) / "bin" / "python"
    start_up_s = min(measured(python, "-c", "import quixstreams, orjson").cpu_s for _ in range(2))

    def rate(printed):
        figures = figures_in(printed)
        return figures["events"] / (figures["cpu_s"] - start_up_s)

    _compare(bench, "Quix Streams", [python, PEERS / "quix_job.py"], "at_least_once", rate, target=10)


def _build_streams(folder):
    shutil.copytree(PEERS / "streams", folder, dirs_exist_ok=True)
    measured("mvn", "-q", "compile", "dependency:copy-dependencies", cwd=folder)


def _install_quix(folder):
    measured(sys.executable, "-m", "venv", folder)
    measured(folder / "bin" / "pip", "install", _QUIX)


def _compare(bench, peer, command, guarantee, rate, target):
    """Runs both, and returns the peak memory of pctr's join and of the peer."""
    load, start_up_s = bench.load(4), bench.start_up(*LEARNING_ROLES).total_s
    print(f"{load.events:,} events: {load.json_bytes >> 20:,} MB of JSON, {_stored(bench, load) >> 20:,} MB as stored.")
    ours, theirs, peaks_mb, statuses, counts = [], [], [], [], []
    for _ in range(bench.runs):
        settings, broker_s = bench.pipeline(topics=load.topics), cpu_s(bench.broker)
        cost = cost_of_catching_up(settings, *LEARNING_ROLES)
        ours.append(load.events / (cost.total_s - start_up_s))
        print(
            f"pctr: {ours[-1]:,.0f} events per CPU-second ({load.events / cost.total_s:,.0f} with {start_up_s:.1f} s "
            f"of start-up); {cost.wall_s:.1f} s of wall time; {cost.by_role()}"
        )
        _report_broker(bench, load, settings.prefix, broker_s)
        statuses.append(read_status(settings))

        broker_s = cpu_s(bench.broker)
        usage = measured(*command, bench.address, load.prefix, guarantee)
        bench.drop_later(prefix := re.search(r"run=(\S+)", usage.printed)[1] + "-")
        theirs.append(rate(usage.printed))
        print(f"{peer}: {theirs[-1]:,.0f} events per CPU-second; in all {usage}")
        _report_broker(bench, load, prefix, broker_s)
        counts.append(figures_in(usage.printed))
        peaks_mb.append((cost.peak_mb["join"], usage.peak_mb))
    report(f"live, to {peer}", ours, theirs, "events", target)
    _check(bench, load, statuses, counts)
    return map(max, zip(*peaks_mb, strict=True))


def _stored(bench, load):
    return sum(bench.stored_bytes(load.prefix).values())


def _report_broker(bench, load, prefix, broker_s):
    spent_s, stored, written = cpu_s(bench.broker) - broker_s, _stored(bench, load), bench.stored_bytes(prefix)
    written = {topic: size for topic, size in written.items() if size} | {"in all": sum(written.values())}
    shares = (f"{topic} {size / load.json_bytes:.2f} ({size / stored:.2f})" for topic, size in written.items())
    print(f"  The broker: {spent_s:.1f} s of CPU. Written per byte of JSON (of stored input): {', '.join(shares)}")


def _check(bench, load, statuses, peer_counts):
    def replayed(**more):
        return json.loads(output("replay", "--json", settings=bench.settings(topics=load.topics, **more)))

    usual = replayed()
    for status in statuses:
        assert events_read(status) == load.events, status
        assert status["instances"] == usual["instances"], (status, usual)
        assert status["models"]["default"]["checksum"] == usual["models"]["default"]["checksum"], (status, usual)
    ours, alike = usual["instances"], replayed(join=_PEERS_RULES)["instances"]
    for theirs in peer_counts:
        assert (theirs["negative"], theirs["positive"]) == (ours["negative"], ours["positive"]), (theirs, ours)
        for their_name, name in ("pair", "session_pair"), ("pseudo", "pseudo_pair"):
            assert abs(theirs[their_name] - alike[name]) <= 2 + _PAIR_TOLERANCE * alike[name], (theirs, alike)
    print(
        f"Our counts and checksum equal a replay's. Both made {ours['negative']:,} negatives and "
        f"{ours['positive']:,} positives.\nSession and pseudo-pairs: the peer made {theirs['pair']:,} and "
        f"{theirs['pseudo']:,}, and a replay that also pairs only on a click, with no cap, {alike['session_pair']:,} "
        f"and {alike['pseudo_pair']:,}. The timed run, with the defaults, made {ours['session_pair']:,} and "
        f"{ours['pseudo_pair']:,}."
    )
