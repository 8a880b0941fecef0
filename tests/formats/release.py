"""One folder of fixtures, opened."""

import numpy as np
import orjson

from pipeline.formats.container import decode_json
from pipeline.kafka import checkpoints
from pipeline.runtime.role_states import IngestState, JoinState, state_of
from pipeline.scoring.scores import score_one
from pipeline.training.versions import LoadedModel, Manifest, Version
from pipeline.types.events import REQUESTS
from pipeline.types.instances import InstanceBatch
from tests.formats.catalogue import records_in
from tests.formats.stopped import Stopped
from tests.support import oracle
from tests.support.driver import InMemory, expected, settings_with


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.story, self.recorded = (orjson.loads(self.read(f"{name}.json")) for name in ("story", "recorded"))
        self.log, self.settings = self.story["log"], settings_with(**self.story["join"])
        self.batch = InstanceBatch.unpack(self.read("instances.bin"))
        self.manifest = Manifest.decode(self.read("manifest.json"))

    def read(self, name):
        return (self.folder / name).read_bytes()

    def records(self, topic):
        return records_in(self.folder / f"{topic}.json")

    def checkpoint(self, role):
        record = self.read(f"checkpoints/{role}.json")
        return decode_json(record, checkpoints.Checkpoint, "a checkpoint", checkpoints._FORMAT)

    def state(self, role, shape):
        return state_of(self.checkpoint(role), shape)

    def changelog(self):
        disk = InMemory()
        for key, value in self.records("join-changelog"):
            disk.commit({key: value})
        return disk

    def finished(self, disk=None):
        """The pipeline, once it has gone on from its window, its waiting batches and its ingest's checkpoint."""
        run, ingested = Stopped(self.settings, disk or self.changelog()), self.story["ingested"]
        assert run.watermarks() == [self.state("join", JoinState).watermark]
        run.resume(self.log[:ingested], self.state("ingest", IngestState).sources, self.recorded["wall_ms"])
        run.ingest_counts.update(self.checkpoint("ingest").counts)
        run.unjoined += [value for _, value in self.records("by-user")]
        run.finish(self.log[ingested:])
        return run

    def require_all_joined(self, run):
        joined, earlier = run.joined(), oracle.canonical(self.batch.instances.exported())
        assert joined._replace(instances=sorted(earlier + joined.instances)) == expected(self.settings, self.log)

    def scores(self, loaded):
        """Of the requests whose scores were recorded."""
        probes = [orjson.dumps(event) for stream, event in self.log if stream == REQUESTS]
        last = probes[-len(self.recorded["models"]["default"]["scores"]) :]
        return [[ad["pctr"] for ad in score_one({"default": loaded}, probe)["ads"]] for probe in last]

    def require_scores(self, loaded, name, which):
        np.testing.assert_allclose(self.scores(loaded), self.recorded["models"][name][which], rtol=1e-6)

    def version(self, name):
        return Version.unpack(self.read(f"{name}.bin"))

    def chain(self):
        loaded = LoadedModel.of(self.version("snapshot"))
        loaded.advance(self.version("delta"))
        return loaded
