"""Keeps each model's served version in memory: the pinned one, or else the newest that is not held."""

import logging
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.config.settings import DEFAULT_MODEL, MODEL_NAME_PATTERN, Settings
from pipeline.errors import FormatError, KafkaTrouble, PctrError
from pipeline.kafka.clients import Cluster
from pipeline.kafka.model_versions import Copy, WeightsReader, newest_manifests, newest_of
from pipeline.kafka.reader import Reader
from pipeline.kafka.releases import IDLE_FETCH_MS, Pin, Releases
from pipeline.kafka.topics import TopicNames
from pipeline.model.learner import ModelSpec
from pipeline.scoring.scores import score_one
from pipeline.serving.disk_cache import DiskCache, Label
from pipeline.serving.double_buffer import DoubleBuffer
from pipeline.system.background import Background
from pipeline.times import now_ms
from pipeline.training.versions import Address, Chain, LoadedModel, Manifest

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_POLL_S = 0.5
_ASK_EVERY_S = 2.0
_DISK_AFTER_S = 1.0
"""How long a start waits for Kafka to answer, before it serves from the disk."""
_CLOSE_S = 2.0
_WARM_UP_REQUEST = b'{"user_id": "u", "ads": [{"ad_id": "a"}]}'


class NotFollowing(KafkaTrouble):
    """A fault of this scorer's own keeps it from hearing of versions and pins. It passes when the fault does."""


class ServedModel(msgspec.Struct, frozen=True):
    version: int
    """Version 0 is the prior."""
    newest: int
    pinned: int | None
    held: str | None
    """Why the newest version is held."""
    published_ms: int | None
    newest_published_ms: int | None
    answered_ms: int | None
    """When Kafka last answered, if it has since the start."""
    manifest: Manifest | None


@dataclass
class _FollowedModel:
    disk: DiskCache | None
    newest: Manifest | None = None
    pinned: int | None = None
    source: Address | Copy | None = None
    """Where the served version came from, if it was read over the present connection."""
    damaged: Chain | Copy | None = None
    label: Label | None = None
    """Identifies the cluster and topic that the served version came from."""


class ModelFollower:
    """A thread follows `models` and `releases`. With a `folder`, it keeps a copy there of what it serves."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.ready = threading.Event()
        self._settings, self._folder, self._names = settings, folder, TopicNames.of(settings)
        self._double_buffer = DoubleBuffer(
            {name: LoadedModel(ModelSpec.for_prior(settings, name)) for name in settings.models}
        )
        self._followed: dict[str, _FollowedModel] = {}
        self._label = Label(servers=settings.bootstrap_servers, topic=self._names.models, topic_id="")
        self._answered_ms: int | None = None
        self._last_error: str | None = None
        self._has_tried_disk = False
        self._thread = Background("models", self._run)
        self._closing = self._thread.closing
        self._thread.start()

    @property
    def is_following(self) -> bool:
        """It stays true while Kafka is down, since no version can be published then."""
        return not self._thread.fault

    @property
    def version(self) -> int:
        return self._double_buffer.models[DEFAULT_MODEL].version

    def current(self) -> AbstractContextManager[Mapping[str, LoadedModel]]:
        """Lends out the models. They do not change within the block, and must not be used after it."""
        if fault := self._thread.fault:
            raise NotFollowing(f"This scorer cannot follow new versions: {fault}. Its log has the traceback.")
        return self._double_buffer.current()

    def report(self) -> dict[str, ServedModel]:
        found = {}
        for name, loaded in self._double_buffer.models.items():
            model, manifest = self._followed.get(name) or _FollowedModel(None), loaded.manifest
            newest = model.newest or manifest
            found[name] = ServedModel(
                version=manifest.version if manifest else 0,
                newest=newest.version if newest else 0,
                pinned=model.pinned,
                held=newest.held if newest else None,
                published_ms=manifest.published_ms if manifest else None,
                newest_published_ms=newest.published_ms if newest else None,
                answered_ms=self._answered_ms,
                manifest=manifest,
            )
        return found

    def close(self) -> None:
        """The disk has each version as soon as it is served, so a thread that waits for Kafka can be left behind."""
        self._thread.close(_CLOSE_S)

    def _run(self) -> None:
        connecting: Future[Cluster] = Future()
        threading.Thread(target=self._connect, args=[connecting], name="connect", daemon=True).start()
        for name in self._settings.models:
            score_one({DEFAULT_MODEL: self._double_buffer.models[name]}, _WARM_UP_REQUEST)
        try:
            connecting.exception(_DISK_AFTER_S)
        except TimeoutError:
            self._start_from_disk()
        while not self._closing.is_set():
            try:
                self._follow(connecting.result())
            except PctrError as error:
                if isinstance(error, KafkaTrouble):
                    self._start_from_disk()
                self._log_once(error, DEFAULT_MODEL)
                if not self._closing.wait(_RETRY_S):
                    self._connect(connecting := Future())
        for name, model in self._followed.items():
            if model.disk and not model.disk.is_current and model.source and model.label:
                model.disk.start(model.label, self._double_buffer.models[name])

    def _connect(self, outcome: Future[Cluster]) -> None:
        try:
            outcome.set_result(Cluster(self._settings))
        except Exception as error:
            outcome.set_exception(error)

    def _follow(self, cluster: Cluster) -> None:
        self._check_topic_id(cluster.topic_id(self._names.models))
        newest, offset = newest_manifests(self._settings, cluster)
        # Pins are read after the manifests, so that a version published after a pin is never served in its place.
        releases = Releases(self._settings, cluster)
        for model in self._followed.values():
            model.source = None
        for name in self._settings.models.keys() - self._double_buffer.models.keys() - newest.keys():
            self._serve_prior(name, self._followed_model(name))
        with ExitStack() as stack:
            reader = stack.enter_context(Reader(self._settings, wait_ms=IDLE_FETCH_MS))
            reader.seek({(self._names.models, 0): offset} | releases.end)
            weights: dict[str, WeightsReader] = {}
            asked_at = time.monotonic()
            self._answered_ms, self._last_error = now_ms(), None
            while not self._closing.is_set():
                for name in dict.fromkeys([*newest, *weights]):
                    if name not in weights:
                        weights[name] = WeightsReader(self._settings, cluster, name, IDLE_FETCH_MS)
                        stack.callback(weights[name].close)
                    self._update(name, newest.get(name), releases, weights[name])
                if DEFAULT_MODEL in self._double_buffer.models:
                    self.ready.set()
                if records := reader.poll(_POLL_S):
                    self._answered_ms, asked_at = now_ms(), time.monotonic()
                elif time.monotonic() > asked_at + _ASK_EVERY_S:
                    if cluster.topic_id(self._names.models) != self._label.topic_id:
                        raise PctrError(f"{self._names.models} has been made again.")
                    self._answered_ms, asked_at = now_ms(), time.monotonic()
                releases.observe(record for record in records if record.topic() == self._names.releases)
                newest = newest_of([record for record in records if record.topic() == self._names.models])
                self._thread.succeeded()

    def _check_topic_id(self, topic_id: str) -> None:
        """Forgets any model that came from an earlier topic of the same name."""
        self._label = replace(self._label, topic_id=topic_id)
        for name, model in list(self._followed.items()):
            if model.label and model.label.topic_id != topic_id:
                self.ready.clear()
                self._serve_prior(name, model)
                del self._followed[name]

    def _update(self, name: str, record: bytes | None, releases: Releases, weights: WeightsReader) -> None:
        model = self._followed_model(name)
        wanted: Address | Copy | None = None
        try:
            model.newest = Manifest.decode(record) if record else model.newest
            if not model.newest:
                return
            pin = releases.of(name, Pin)
            model.pinned, wanted = (pin.manifest.version, pin.copy) if pin else (None, model.newest.servable)
            if wanted is None:
                if model.label or (name in self._settings.models and name not in self._double_buffer.models):
                    self._serve_prior(name, model)
            elif wanted != model.source and _chain_of(wanted) != model.damaged:
                self._move_to(name, model, wanted, weights)
        except FormatError as error:
            if wanted:
                model.damaged, model.source = _chain_of(wanted), None
            # A model that has been trained must not fall back to the prior.
            if not model.label and not self.ready.is_set() and not self._serve_from_disk(name):
                self._double_buffer.put(name, None)
            self._log_once(error, name)

    def _move_to(self, name: str, model: _FollowedModel, wanted: Address | Copy, weights: WeightsReader) -> None:
        served = model.source
        if (
            isinstance(served, Address)
            and isinstance(wanted, Address)
            and served.weights == wanted.weights
            and served.version < wanted.version
        ):
            deltas = self._double_buffer.advance(name, weights.versions(served.version + 1, wanted))
            if model.disk:
                model.disk.extend(deltas)
        else:
            loaded = weights.load(wanted) if isinstance(wanted, Address) else weights.load_copy(wanted)
            self._double_buffer.put(name, loaded)
            model.label = replace(self._label, is_pinned=isinstance(wanted, Copy))
            if model.disk:
                model.disk.start(model.label, loaded)
        model.source = wanted

    def _serve_prior(self, name: str, model: _FollowedModel) -> None:
        is_configured = name in self._settings.models
        self._double_buffer.put(name, LoadedModel(ModelSpec.for_prior(self._settings, name)) if is_configured else None)
        model.label = model.source = None
        if model.disk:
            model.disk.discard()

    def _start_from_disk(self) -> None:
        if not self._folder or self.ready.is_set() or self._has_tried_disk:
            return
        self._has_tried_disk, kept = True, []
        with suppress(OSError):
            kept = [file.stem for file in self._folder.glob("*.copy")]
        for name in dict.fromkeys([*self._settings.models, *kept]):
            # With no word from Kafka, a model that has no copy may well have been trained.
            if not self._followed_model(name).label and not self._serve_from_disk(name) and name != DEFAULT_MODEL:
                self._double_buffer.put(name, None)
        if self._followed_model(DEFAULT_MODEL).label:
            self.ready.set()
            log.warning("Kafka does not answer. Serving version %d from %s.", self.version, self._folder)

    def _serve_from_disk(self, name: str) -> bool:
        model, known = self._followed_model(name), self._label
        if not model.disk or not (kept := model.disk.read()):
            return False
        label, loaded = kept
        if (label.servers, label.topic) != (known.servers, known.topic) or known.topic_id not in ("", label.topic_id):
            return False
        self._double_buffer.put(name, loaded)
        model.label, model.pinned = label, loaded.version if label.is_pinned else None
        return True

    def _followed_model(self, name: str) -> _FollowedModel:
        if name not in self._followed:
            is_plain = re.match(MODEL_NAME_PATTERN, name)
            self._followed[name] = _FollowedModel(
                DiskCache(self._folder / f"{name}.copy") if self._folder and is_plain else None
            )
        return self._followed[name]

    def _log_once(self, error: PctrError, name: str) -> None:
        if str(error) != self._last_error:
            self._last_error, loaded = str(error), self._double_buffer.models.get(name) if self.ready.is_set() else None
            served = f"Still serving version {loaded.version}." if loaded else f"Not ready to score with {name}."
            log.error("%s %s", error, served)


def _chain_of(source: Address | Copy) -> Chain | Copy:
    return source.weights if isinstance(source, Address) else source
