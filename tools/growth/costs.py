"""Measures what sizing needs, on simulated traffic. It prints each figure as it has it."""

from contextlib import closing
from typing import NamedTuple

from pipeline.config.settings import ROLES, Join, Topics
from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator import World, simulate
from pipeline.kafka.sender import EventSender
from pipeline.storage.model_file import read_model
from pipeline.times import HOUR_MS
from tools.harness import output, read_status
from tools.measuring import cost_of_catching_up, cpu_s, folder_mb
from tools.recovery import send_window
from tools.workbench import events_read

_REQUESTS = 400_000
_SPAN_MS = 7 * HOUR_MS
"""This is less than the window, so nothing expires."""
_REQUESTS_PER_USER = 5
_WINDOWS_ADS = 500_000, 3_000_000
_WEEK_REQUESTS, _ROOMY_BITS = (100_000, 200_000), 25


class PerRequest(NamedTuple):
    cpu_s: dict
    """The keys are the roles, "broker", and "cold join", which is a join whose cache holds next to nothing."""
    kafka_bytes: dict
    disk_bytes: float
    events: float
    ads: float


def per_request(bench):
    """Measures a worker with every role on a backlog, and subtracts what it costs on empty topics."""
    requests, start_up, settings, ads = bench.scaled(_REQUESTS), bench.start_up(*ROLES), bench.pipeline(), 0
    with closing(EventSender(settings)) as sender:
        for part in simulate(requests, duration_ms=_SPAN_MS, world=World(requests_per_user=_REQUESTS_PER_USER)):
            sender.send_simulated(part.events)
            ads += sum(line.count(b'"ad_id"') for _, stream, _, line in part.events if stream == "requests")
        sender.flush()
    broker_s = cpu_s(bench.broker)
    cost = cost_of_catching_up(settings, *ROLES)
    spent = {role: cost.cpu_s[role] - start_up.cpu_s[role] for role in ROLES}
    spent["broker"] = cpu_s(bench.broker) - broker_s
    status = read_status(settings)
    print(f"{requests:,} requests, {ads:,} ads, {status['instances']}: {cost.by_role()}")

    inputs = Topics(**{stream: settings.prefix + stream for stream in STREAMS})
    cold = bench.pipeline(topics=inputs, join=Join(cache_mb=1))
    spent["cold join"] = cost_of_catching_up(cold, "ingest", "join").cpu_s["join"] - start_up.cpu_s["join"]
    assert read_status(cold)["instances"] == status["instances"]
    return PerRequest(
        cpu_s={role: seconds / requests for role, seconds in spent.items()},
        kafka_bytes={topic: size / requests for topic, size in bench.stored_bytes(settings.prefix).items()},
        disk_bytes=(folder_mb(settings.state_dir) << 20) / requests,
        events=events_read(status) / requests,
        ads=ads / requests,
    )


def memory(bench):
    """Returns each role's peak in bytes with the smaller window, and what each further ad in the window adds."""
    sizes, peaks = [bench.scaled(ads) for ads in _WINDOWS_ADS], []
    for ads in sizes:
        send_window(settings := bench.pipeline(), ads)
        cost = cost_of_catching_up(settings, *ROLES)
        print(f"{ads:,} ads in the window: {cost.by_role()}")
        peaks.append({role: peak << 20 for role, peak in cost.peak_mb.items()})
    few, many = peaks
    return few, {role: (many[role] - few[role]) / (sizes[1] - sizes[0]) for role in ("join", "monitor")}


def weights_per_user(bench):
    """Returns how many weights each further user adds in a week, in a model so large that few collide."""
    weights, users = [], []
    for requests in map(bench.scaled, _WEEK_REQUESTS):
        roomy, file = f"models.default.bits={_ROOMY_BITS}", bench.new_path()
        output("replay", bench.simulated(requests), "--set", roomy, "--save-model", file)
        weights.append(len(read_model(file).model.rows_in_use()["weights"]))
        users.append(World().population(requests))
    return (weights[1] - weights[0]) / (users[1] - users[0])
