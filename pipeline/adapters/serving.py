"""Keeps the newest good version in memory, for those who score."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from pipeline.adapters.kafka import Cluster
from pipeline.adapters.published import MODEL_KEY, WeightsReader, newest_manifest
from pipeline.adapters.reading import Reader
from pipeline.adapters.topics import TopicNames
from pipeline.errors import FormatError, PctrError
from pipeline.model.versions import Chain, Loaded, Manifest
from pipeline.settings import Settings
from pipeline.stages.score import score_one
from pipeline.stages.train import features_from

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_WARM_UP_REQUEST = b'{"user_id": "u", "ads": [{"ad_id": "a"}]}'


class Serving:
    """A thread follows `models`. A reader never sees part of a version, and readers never wait for each other."""

    def __init__(self, settings: Settings) -> None:
        self.ready = threading.Event()
        self._settings = settings
        self._loaded = Loaded(features_from(settings))
        self._damaged: Chain | None = None
        # Taken in this order, so that HTTP does not wait while the writer waits for a long batch.
        self._locks = {"stream": threading.Lock(), "http": threading.Lock()}
        threading.Thread(target=self._run, name="models", daemon=True).start()

    @property
    def version(self) -> int:
        return self._loaded.version

    @contextmanager
    def held_by(self, reader: str) -> Iterator[Loaded]:
        with self._locks[reader]:
            yield self._loaded

    def _run(self) -> None:
        score_one(self._loaded, _WARM_UP_REQUEST)
        said = None
        while True:
            try:
                self._follow()
            except PctrError as error:
                if str(error) != said:
                    log.error("%s %s", said := str(error), self._what_is_served())
                time.sleep(_RETRY_S)

    def _follow(self) -> None:
        cluster, topic = Cluster(self._settings), TopicNames.of(self._settings).models
        newest, offset = newest_manifest(self._settings, cluster)
        with closing(WeightsReader(self._settings, cluster)) as weights, Reader(self._settings) as reader:
            if newest:
                self._move_to(newest, weights, in_step=False)
            else:
                self.ready.set()
            reader.seek({(topic, 0): offset})
            while True:
                records = [record.value() for record in reader.poll(_RETRY_S) if record.key() == MODEL_KEY]
                if records and records[-1]:
                    self._move_to(Manifest.decode(records[-1]), weights, in_step=True)

    def _move_to(self, manifest: Manifest, weights: WeightsReader, *, in_step: bool) -> None:
        current = self._loaded.manifest
        if manifest.weights == self._damaged or (in_step and manifest == current):
            return
        try:
            if in_step and current and current.weights == manifest.weights and current.version < manifest.version:
                for version in weights.versions(current.version + 1, manifest):
                    digest = self._loaded.verify(version)
                    with self._all_locks():
                        self._loaded.apply(version, digest)
            else:
                self._loaded = weights.load(manifest)
        except FormatError as error:
            self._damaged = manifest.weights
            log.error("%s %s", error, self._what_is_served())
        else:
            self.ready.set()

    @contextmanager
    def _all_locks(self) -> Iterator[None]:
        with ExitStack() as stack:
            for lock in self._locks.values():
                stack.enter_context(lock)
            yield

    def _what_is_served(self) -> str:
        return f"Still serving version {self.version}." if self.ready.is_set() else "Not ready to score."
