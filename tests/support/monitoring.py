"""Runs the score and monitor roles beside the driver's topology, with lists and dicts for their topics."""

import msgspec
import numpy as np
import orjson

from pipeline.ingest.step import Selection
from pipeline.model.learner import ModelSpec
from pipeline.monitor.facts import Facts
from pipeline.monitor.overview import Overview
from pipeline.monitor.step import Monitor, MonitorProgress
from pipeline.scoring.scores import score_stream
from pipeline.times import FOREVER
from pipeline.training.versions import LoadedModel
from pipeline.types.events import REQUESTS
from pipeline.types.instances import InstanceBatch
from pipeline.types.raw_records import RawRecords
from tests.support.driver import Topology


def opinionated(settings, name, seed):
    """Returns a model with random weights, so that every feature moves a prediction."""
    loaded = LoadedModel(ModelSpec.of(settings, name))
    loaded.model.weights["weight"] = np.random.default_rng(seed).normal(0.05, 0.3, len(loaded.model.weights))
    return loaded


class Task:
    """One partition of the monitor. A restart keeps only what it has committed."""

    def __init__(self, settings, instances, scores):
        self.settings, self._topics = settings, {"instances": instances, "scores": scores}
        self._checkpoint = msgspec.json.encode(MonitorProgress()), dict.fromkeys(self._topics, 0)
        self.changelog, self.quality = [], []
        self.restart()

    def restart(self):
        self.monitor = Monitor(self.settings, msgspec.json.decode(self._checkpoint[0], type=MonitorProgress))
        self._read = dict(self._checkpoint[1])
        for window, sums in zip(self.changelog, self.quality, strict=True):
            self.monitor.restore_window(window)
            self.monitor.restore_sums(sums)

    def read(self, topic, count=None):
        for packed in self._topics[topic][self._read[topic] :][:count]:
            if topic == "scores":
                self.monitor.observe_scores(Facts.unpack(packed))
            else:
                self.monitor.observe_instances(InstanceBatch.unpack(packed))
            self._read[topic] += 1

    def commit(self):
        window, sums = self.monitor.step()
        self.changelog.append(window)
        self.quality.append(sums)
        self._checkpoint = msgspec.json.encode(self.monitor.saved), dict(self._read)

    def finish(self):
        self.read("scores")
        self.read("instances")
        self.commit()


def compacted(transactions):
    records = {key: value for changes in transactions for key, value in changes.items()}
    return {key: value for key, value in records.items() if value}


class Monitored(Topology):
    def __init__(self, settings, user_partitions=2):
        super().__init__(settings, user_partitions=user_partitions)
        self.models = {name: opinionated(settings, name, seed) for seed, name in enumerate(settings.models)}
        self.scores, self.predictions = [[] for _ in self.partitions], []
        self.start_monitor()

    def start_monitor(self):
        self.tasks = [Task(self.settings, *topics) for topics in zip(self.instance_topic, self.scores, strict=True)]

    def publish(self):
        """Marks the scorer's default model as having learned as far as the trainer has."""
        self.models["default"].manifest = msgspec.structs.replace(
            self.training.finish(), through=self.training.merge.done
        )

    def score(self, log):
        requests = [orjson.dumps(event) for stream, event in log if stream == REQUESTS]
        written_ms = np.full(len(requests), FOREVER)
        for scored in score_stream(self.models, RawRecords.of(requests), written_ms, Selection(), len(self.partitions)):
            self.predictions += map(orjson.loads, scored.records)
            for partition, facts in scored.facts.items():
                self.scores[partition].append(facts.pack())

    def serve(self, log):
        """Scores the log and then learns from it, in the order that a live pipeline does."""
        self.score(log)
        self.settle(log)
        return self

    def figures(self, span=None):
        overview = Overview()
        for partition, task in enumerate(self.tasks):
            task.finish()
            for changes in task.quality:
                for key, value in changes.items():
                    overview.observe(partition, key, value)
        return overview.figures(span)
