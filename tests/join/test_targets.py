"""Models with different targets share one join."""

from random import Random

import pytest
from msgspec.structs import replace

from pipeline.config.settings import Model
from pipeline.config.targets import DEFAULT_TARGET, target_tag
from pipeline.formats.container import take_rows
from pipeline.join import joiner
from pipeline.types.events import ENGAGEMENTS
from pipeline.types.instances import InstanceBatch, Instances
from tests.join.logs import dense_log, layout, small_windows, stir
from tests.support import oracle
from tests.support.driver import Topology, by_stream

KINDS = ("click", "reply", "dismiss", "report")


def instances_for(topology, name):
    for packed in (packed for partition in topology.instance_topic for packed in partition):
        rows, heap = InstanceBatch.unpack(packed).instances
        rows = take_rows(rows, rows["target"] == target_tag(topology.settings, name))
        rows["target"] = DEFAULT_TARGET
        yield from Instances(rows, heap).exported()


@pytest.mark.parametrize("seed", range(40))
def test_each_model_gets_the_instances_of_its_own_kinds_and_each_event_one_count(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(joiner, "_STEP_INSTANCES", random.choice([3, 1000]))
    models = {
        name: Model(bits=12, targets=tuple(random.sample(KINDS, random.choice([1, 2, 3]))))
        for name in ("default", "second", "third")
    }
    settings = replace(small_windows(random), models=models)
    join = settings.join
    log = [
        (stream, event | {"kind": random.choice(KINDS).title()} if stream == ENGAGEMENTS else event)
        for stream, event in dense_log(random, join.label_window)
    ]
    topology = Topology(settings, **layout(random))
    topology.write(log)
    stir(random, topology, 60)
    topology.settle()

    windows = join.label_window, join.session_window, join.pseudo_window, join.max_pseudo_pairs, join.pairing
    for name, model in models.items():
        expected = oracle.join(*by_stream(log), oracle.Rules(*windows, model.targets))
        assert oracle.canonical(instances_for(topology, name)) == expected.instances

    # With every kind a target of one model, the same engagements are ignored and the same find no shown ad.
    kinds = tuple({kind for model in models.values() for kind in model.targets})
    together, counts = oracle.join(*by_stream(log), oracle.Rules(*windows, kinds)).events, topology.joined().events
    for events in together, counts:
        events["engagements"]["used"] += events["engagements"].pop("duplicate")
    assert counts == together
