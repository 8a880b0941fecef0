"""Carries out the `pctr model` commands. Scorers and the trainer act on what they write, now or when they start."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, Literal

import msgspec

from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.errors import FormatError, PctrError
from pipeline.kafka.checkpoints import Checkpoints
from pipeline.kafka.clients import Cluster
from pipeline.kafka.groups import group_is_empty
from pipeline.kafka.model_versions import WeightsReader, newest_manifests
from pipeline.kafka.reader import Reader, offset_of
from pipeline.kafka.releases import Command, Pin, Releases, ReleaseWriter
from pipeline.kafka.topics import TopicNames
from pipeline.model.learner import ModelSpec
from pipeline.runtime.role_states import TrainState, state_of
from pipeline.runtime.worker_options import process_names
from pipeline.times import HOUR_MS, NEVER, format_instant, now_ms
from pipeline.training.instance_filter import InstanceFilter, TimeRange
from pipeline.training.run import Restart, filter_for_import, require_fit
from pipeline.training.versions import Address, Bookmark, LoadedModel, Manifest
from pipeline.types.instances import START

log = logging.getLogger(__name__)

_WRITTEN_EARLY_MS = 2 * HOUR_MS
"""An event may be an hour ahead of its record's time. The other hour is for the clocks of machines."""
_TIMEOUT_S, _POLL_S = 20.0, 0.5
_LISTED = (
    "version",
    "parent",
    "published_ms",
    "event_time",
    "learned_ms",
    "checksum",
    "counts",
    "metrics",
    "held",
    "origin",
)


def _train_state(checkpoints: Checkpoints, trainer: str) -> TrainState:
    checkpoint = checkpoints.of(trainer).get(0)
    return state_of(checkpoint, TrainState) if checkpoint else TrainState(user_partitions=0)


class AwaitedCommands:
    """Tracks the imports and rewinds that are waiting for the trainers among these processes."""

    def __init__(self, settings: Settings, cluster: Cluster, checkpoints: Checkpoints, processes: list[str]) -> None:
        releases, self._checkpoints = Releases(settings, cluster), checkpoints
        self._obeyed_before: dict[str, str | None] = {}
        for model, trainer in zip(settings.models, process_names(settings, ["train"]), strict=True):
            obeyed = _train_state(checkpoints, trainer).obeyed
            if trainer in processes and releases.command_after(model, obeyed):
                self._obeyed_before[trainer] = obeyed

    def wait(self) -> Iterator[str]:
        """Yields a trainer that has yet to deal with its command. The caller refreshes the checkpoints."""
        for trainer, before in self._obeyed_before.items():
            while (state := _train_state(self._checkpoints, trainer)).obeyed == before:
                yield trainer
            if state.refusal:
                raise PctrError(state.refusal)


class ModelAdmin:
    """Lists, pins, exports, imports and rewinds the versions of one model."""

    def __init__(self, settings: Settings, model: str) -> None:
        self._settings, self._model, self._names = settings, model, TopicNames.of(settings)
        self._cluster = cluster = Cluster(settings)
        self._releases = Releases(settings, cluster)
        self._trainer = "train" if model == DEFAULT_MODEL else f"train.{model}"
        self._state = self._read_state(past_open_transactions=False)
        self._sent: Command | None = None
        if not self.newest and model not in (known := dict.fromkeys([*settings.models, *self._releases.models()])):
            raise PctrError(f"There is no model {model[:60]!r}. Use one of: {', '.join(known)}.")

    @property
    def newest(self) -> Manifest | None:
        return self._state.manifest

    @property
    def pinned(self) -> Pin | None:
        return self._releases.of(self._model, Pin)

    @property
    def served(self) -> int:
        if pin := self.pinned:
            return pin.manifest.version
        return self.last_good

    @property
    def last_good(self) -> int:
        """Returns the version that is served when nothing is pinned."""
        return self.newest.servable.version if self.newest and self.newest.servable else 0

    def listing(self) -> dict[str, Any]:
        """Returns what `pctr model list --json` prints, with every version that can be pinned, the oldest first."""
        pin, served, waiting = self.pinned, self.served, self._releases.command_after(self._model, self._state.obeyed)
        manifests = {each.version: each for each in [*self._retained_manifests(), *([pin.manifest] if pin else [])]}
        firsts = self._first_offsets()
        return {
            "model": self._model,
            "newest": self.newest.version if self.newest else 0,
            "served": served,
            "pinned": pin.manifest.version if pin else None,
            "waiting": waiting.title if waiting else None,
            "refusal": None if waiting else self._state.refusal,
            "versions": [
                {name: msgspec.to_builtins(getattr(manifest, name)) for name in _LISTED}
                | {
                    "skipped": manifest.instance_filter.skipped,
                    "served": version == served,
                    "pinned": bool(pin) and version == served,
                    "can_rewind": _is_kept(manifest.bookmark, firsts),
                }
                for version, manifest in sorted(manifests.items())
            ],
        }

    def load(self, version: int) -> LoadedModel:
        with closing(WeightsReader(self._settings, self._cluster, self._model)) as weights:
            if (pin := self.pinned) and pin.copy and pin.manifest.version == version:
                return weights.load_copy(pin.copy)
            return weights.load(self._address_of(version))

    def pin(self, version: int) -> Manifest:
        loaded = self.load(version)
        assert loaded.manifest
        with closing(ReleaseWriter(self._settings, self._cluster, self._model)) as writer:
            writer.put(Pin(manifest=loaded.manifest), loaded)
        return loaded.manifest

    def unpin(self) -> None:
        with closing(ReleaseWriter(self._settings, self._cluster, self._model)) as writer:
            writer.unpin()

    def import_model(self, loaded: LoadedModel, learned_ms: int | None = None) -> int:
        """Tells the trainer to go on from that model. Returns the event time up to which instances count as learned."""
        manifest, topic = loaded.manifest, self._names.instances
        assert manifest
        self._compare_settings(manifest)
        topic_id, firsts, bookmark = self._cluster.topic_id(topic), self._first_offsets(), manifest.bookmark
        if learned_ms is None and bookmark and bookmark.topic_id == topic_id and _is_kept(bookmark, firsts):
            restart = Restart(
                kind="import", instance_filter=manifest.instance_filter, bookmark=bookmark, through=manifest.through
            )
        else:
            instance_filter = filter_for_import(loaded, learned_ms)
            assert instance_filter.learned
            if learned_ms is None and instance_filter.learned.request_ms > now_ms() + HOUR_MS:
                raise PctrError(
                    f"That model has learned up to {format_instant(instance_filter.learned.request_ms)}, "
                    "which is in the future, "
                    "so it would pass over all traffic until then. Say how far it really got, with --learned-until."
                )
            offsets = self._offsets_after(min(instance_filter.learned.time_ms, instance_filter.learned.request_ms))
            restart = Restart(
                kind="import", instance_filter=instance_filter, bookmark=Bookmark(topic_id, offsets, 0), through=None
            )
        learned_ms = manifest.learned_ms if learned_ms is None else learned_ms
        self._command(restart, loaded, learned_ms)
        return learned_ms

    def rewind(self, version: int, ranges: Sequence[TimeRange]) -> None:
        """Tells the trainer to retrain from a version without those time ranges. Version 0 is the prior."""
        topic, firsts = self._names.instances, self._first_offsets()
        loaded = self.load(version) if version else None
        if loaded and (manifest := loaded.manifest):
            restart, learned_ms = Restart.rewind(manifest, ranges), manifest.learned_ms
        else:
            start, learned_ms = Bookmark(self._cluster.topic_id(topic), (0,) * len(firsts), 0), NEVER
            restart = Restart(
                kind="rewind", instance_filter=InstanceFilter().skipping(ranges), bookmark=start, through=START
            )
        if not _is_kept(restart.bookmark, firsts):
            raise PctrError(
                f"Retention has deleted instances that came after version {version} from {topic}. Rewind to a later "
                "version, or import a model from `pctr replay --skip FROM..TO --save-model FILE`."
            )
        self._command(restart, loaded, learned_ms)
        if self.newest and (end_ms := max((end for _, end in ranges), default=0)) > self.newest.learned_ms + 1:
            log.warning(
                "The model has got to %s, and --skip goes on to %s. Events up to then are skipped as they come.",
                *map(format_instant, (self.newest.learned_ms, end_ms)),
            )

    def wait_for_trainer(self) -> Literal["taken", "absent", "busy"]:
        """Waits for the trainer to take the import or rewind that was just sent, and raises if it refuses."""
        assert self._sent
        deadline = time.monotonic() + _TIMEOUT_S
        with closing(Checkpoints(self._settings, self._cluster)) as checkpoints:
            while time.monotonic() < deadline:
                state = _train_state(checkpoints.refresh(past_open_transactions=False), self._trainer)
                if state.obeyed == self._sent.id:
                    if state.refusal:
                        raise PctrError(state.refusal)
                    return "taken"
                if group_is_empty(self._settings, self._trainer):
                    return "absent"
                time.sleep(_POLL_S)
        return "busy"

    def _command(self, restart: Restart, loaded: LoadedModel | None, learned_ms: int) -> None:
        waiting = self._releases.command_after(self._model, self._state.obeyed)
        self._sent = Command(version=loaded.version if loaded else 0, restart=restart)
        with closing(ReleaseWriter(self._settings, self._cluster, self._model)) as writer:
            writer.put(self._sent, loaded)
        if waiting:
            log.warning("This replaces the %s, unless the trainer has just begun that.", waiting.title)
        for skipped in self.newest.instance_filter.skipped if self.newest else ():
            if skipped[1] > learned_ms and not restart.instance_filter.skips(skipped):
                span = "..".join(map(format_instant, skipped))
                log.warning("The newest version skipped %s, and this will learn it. A rewind can skip it again.", span)

    def _compare_settings(self, manifest: Manifest) -> None:
        """Refuses a file that does not fit the model, and warns of one that was learned under other settings.

        The trainer's config may not be this one, so a file like its last version is accepted too. It checks again.
        """
        if self.newest and self.newest.kind == manifest.kind:
            present = self.newest.spec
        else:
            if self._model not in self._settings.models:
                raise PctrError(f"The config has no [models.{self._model}] to check the file against. Give --config.")
            require_fit(self._settings, self._model, manifest)
            present = ModelSpec.for_prior(self._settings, self._model)
            if self._settings.models[self._model].word_vectors and manifest.features.vectors:
                present = present._replace(
                    features=msgspec.structs.replace(present.features, vectors=manifest.features.vectors)
                )
        differing = [
            name
            for now, then in zip(present[:2], manifest.spec[:2], strict=True)
            for name in now.__struct_fields__
            if getattr(now, name) != getattr(then, name)
        ]
        if differing:
            log.warning(
                "The file was learned under other settings (%s). The trainer goes on under its own config, so scores "
                "and later weights will differ from the file's.",
                ", ".join(differing),
            )

    def _read_state(self, *, past_open_transactions: bool) -> TrainState:
        with closing(Checkpoints(self._settings, self._cluster)) as checkpoints:
            checkpoints.refresh(past_open_transactions=past_open_transactions)
            if checkpoints.of(self._trainer):
                return _train_state(checkpoints, self._trainer)
        # If the checkpoints have been lost, the newest version can still be saved.
        record = newest_manifests(self._settings, self._cluster)[0].get(self._model)
        return TrainState(user_partitions=0, manifest=Manifest.decode(record) if record else None)

    def _address_of(self, version: int) -> Address:
        if not self.newest or version > self.newest.version:
            # Another task's open transaction may have hidden the checkpoint of a version that is already out.
            self._state = self._read_state(past_open_transactions=True)
        if address := self._state.retention.find(version):
            return address
        if not self.newest:
            raise PctrError(f"No version of {self._model} has been published.")
        for address in self.newest.address, self.newest.servable:
            if address and address.version == version:
                return address
        if not 0 < version <= self.newest.version:
            raise PctrError(f"{self._model} has no version {version}. Its newest is {self.newest.version}.")
        earlier = [chain.last for chain in self._state.retention.chains if chain.last < version]
        nearest = f"The nearest earlier one is {earlier[-1]}. " if earlier else ""
        raise PctrError(
            f"The weights of version {version} of {self._model} have been deleted. {nearest}"
            "`pctr model list` shows those that are kept."
        )

    def _retained_manifests(self) -> Iterator[Manifest]:
        tp, key = (self._names.models, 0), self._model.encode()
        first, ends = self._cluster.start_offsets(tp[:1])[tp], self._cluster.end_offsets(tp[:1])
        with Reader(self._settings, batch_records=64) as reader:
            for start, versions in self._state.retention.runs():
                records = (record for batch in reader.seek({tp: max(first, start)}).until(ends) for record in batch)
                for record in (each for each in records if each.key() == key and offset_of(each) >= start):
                    with suppress(FormatError):
                        manifest = Manifest.decode(record.value() or b"")
                        if manifest.version in versions:
                            yield manifest
                        if manifest.version >= versions[-1]:
                            break

    def _first_offsets(self) -> list[int]:
        return [offset for _, offset in sorted(self._cluster.start_offsets([self._names.instances]).items())]

    def _offsets_after(self, time_ms: int) -> tuple[int, ...]:
        """Returns offsets in `instances` before which there is no instance later than that time."""
        topics = [self._names.instances]
        firsts, ends = self._cluster.start_offsets(topics), self._cluster.end_offsets(topics)
        found = self._cluster.offsets_at(topics, max(0, time_ms - _WRITTEN_EARLY_MS))
        if any(0 < first == found[tp] for tp, first in firsts.items()):
            log.warning(
                "Retention has deleted the start of %s, and instances from after the file may have been there. "
                "Any that were are not learned.",
                *topics,
            )
        return tuple(ends[tp] if offset < 0 else offset for tp, offset in sorted(found.items()))


def _is_kept(bookmark: Bookmark | None, firsts: list[int]) -> bool:
    """Decides whether retention has kept every instance from the bookmark on."""
    if not bookmark or len(bookmark.offsets) != len(firsts):
        return False
    return all(offset >= first for offset, first in zip(bookmark.offsets, firsts, strict=True))
