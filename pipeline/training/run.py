"""Decides where a model's training resumes: after its last version, or from an import or a rewind."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from pipeline.config.settings import Settings
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.errors import PctrError
from pipeline.formats.container import take_rows
from pipeline.native.kernels import Array
from pipeline.times import format_instant
from pipeline.training.instance_filter import InstanceFilter, LearnedRange, TimeRange, within_time
from pipeline.training.merge import Merge, at_or_before
from pipeline.training.trainer import Trainer
from pipeline.training.versions import Address, Bookmark, LoadedModel, Manifest, Version
from pipeline.types.counts import INSTANCE_KINDS
from pipeline.types.instances import START, Watermark, count_kinds


class Restart(msgspec.Struct, frozen=True, kw_only=True):
    """Says how to resume training from a version that is not the last."""

    kind: Literal["import", "rewind"]
    instance_filter: InstanceFilter = msgspec.field(name="sieve")
    bookmark: Bookmark
    through: Watermark | None
    """This is None for an import, whose watermarks mean nothing here. Its filter says what it has learned."""

    @classmethod
    def rewind(cls, manifest: Manifest, ranges: Sequence[TimeRange]) -> Restart:
        assert manifest.bookmark
        for start, end in ranges:
            if start <= manifest.learned_ms and not manifest.instance_filter.skips((start, end)):
                raise PctrError(
                    f"Version {manifest.version} has learned up to {format_instant(manifest.learned_ms)}, and the "
                    f"range to skip starts at {format_instant(start)}. Choose an earlier version: "
                    f"`pctr model list --before {start}` shows them."
                )
        instance_filter = manifest.instance_filter.skipping(ranges)
        return cls(kind="rewind", instance_filter=instance_filter, bookmark=manifest.bookmark, through=manifest.through)


def require_fit(settings: Settings, name: str, manifest: Manifest) -> None:
    wanted = settings.models[name].bits, settings.method_of(name)
    for setting, now, then in zip(("bits", "method"), wanted, manifest.kind, strict=True):
        if now != then:
            raise PctrError(
                f"That model has {setting} {then}, and models.{name}.{setting} is {now}. "
                "Set it to match, for the trainer too, or choose another --model."
            )


def filter_for_import(loaded: LoadedModel, learned_ms: int | None = None) -> InstanceFilter:
    """Returns the filter that keeps an imported model from learning again what it learned in another pipeline."""
    manifest = loaded.manifest
    assert manifest
    if learned_ms is not None:
        return replace(manifest.instance_filter, learned=LearnedRange(within_time(learned_ms), within_time(learned_ms)))
    learned, first_ms = manifest.instance_filter.learned, within_time(int(loaded.model.totals["first_ms"][0]))
    first_ms = learned.first_ms if learned and learned.first_ms else first_ms
    if not learned or learned.time_ms < manifest.learned_ms:
        learned = LearnedRange(manifest.learned_ms, manifest.learned_ms)
    return replace(manifest.instance_filter, learned=replace(learned, first_ms=first_ms))


class RunState(msgspec.Struct, kw_only=True):
    manifest: Manifest | None = None
    done: Watermark = START
    """The watermark of the model that a restart would load."""
    passed: int = 0
    """How many instances of the default target lie before `done`, learned or not."""
    furthest: Watermark = START
    furthest_passed: int = 0
    """These are `done` and `passed` at the furthest point that any version has reached."""
    retraining: str | None = None
    """Says why versions are held, while a rewind has yet to reach `furthest`."""
    fit: Address | None = None
    """The newest of those versions that the gates passed. It is served if they hold the one that catches up."""


class TrainingRun:
    """Trains one model, and keeps `saved` at the point from which a restart resumes."""

    def __init__(self, settings: Settings, name: str, saved: RunState, start: LoadedModel, partitions: int) -> None:
        self.saved, self._trainer = saved, Trainer(settings, name, start)
        self.merge = Merge(partitions, saved.done)
        self._instance_filter = saved.manifest.instance_filter if saved.manifest else InstanceFilter()
        self._passed, self._furthest, self._furthest_passed = saved.passed, saved.furthest, saved.furthest_passed
        self._origin: tuple[str, int] | None = None

    @classmethod
    def restarted(
        cls, settings: Settings, name: str, saved: RunState, start: LoadedModel, restart: Restart, *, goes_back: bool
    ) -> TrainingRun:
        """Starts from an import or a rewind. The caller must publish before learning.

        `goes_back` says whether any instance that was read will be read again.
        """
        source, newest, is_rewind = start.version, saved.manifest, restart.kind == "rewind"
        if start.manifest:
            guard_state = start.manifest.guard_state if is_rewind else {}
            start.manifest = replace(start.manifest, version=newest.version if newest else 0, guard_state=guard_state)
        elif newest:
            start.manifest = replace(newest, counts=dict.fromkeys(INSTANCE_KINDS, 0), guard_state={})
        partitions = len(restart.bookmark.offsets)
        training_run = cls(settings, name, saved, start, partitions)
        training_run._instance_filter = restart.instance_filter
        training_run._origin = (f"rewind to version {source}", source) if is_rewind else ("import", 0)
        if restart.through is not None:
            training_run.merge, training_run._passed = Merge(partitions, restart.through), restart.bookmark.passed
            if restart.through.order > training_run._furthest.order:
                training_run._furthest, training_run._furthest_passed = restart.through, training_run._passed
        elif goes_back:
            training_run.merge = Merge(partitions, START)
        saved.retraining = f"It is being retrained from version {source}." if is_rewind else None
        saved.fit = None
        return training_run

    @property
    def is_restarting(self) -> bool:
        return self._origin is not None

    @property
    def has_changes(self) -> bool:
        """Whether the next version would differ from the last."""
        return self._trainer.has_learned or self.is_restarting or bool(self.saved.retraining and self._has_caught_up)

    @property
    def snapshot_is_due(self) -> bool:
        return self._trainer.snapshot_is_due

    def learn(self) -> bool:
        """Learns all that the merge lets through, and returns whether the model may have changed."""
        was_behind, has_learned = not self._has_caught_up, False
        for instances in self.merge.take():
            self._count(instances.rows, was_behind=was_behind)
            if len((kept := self._instance_filter.apply(instances)).rows):
                self._trainer.step(kept)
                has_learned = True
        return has_learned

    def publish(self, snapshot_offset: int | None, topic_id: str, offsets: Sequence[int], now_ms: int) -> Version:
        """Makes the next version. `offsets` are where to read `instances` from, to get all that is not done."""
        saved, version = self.saved, self._trainer.publish(snapshot_offset, self.merge.done)
        last_good = saved.manifest.servable if saved.manifest else None
        if self._has_caught_up:
            last_good, saved.retraining, saved.fit = saved.fit or last_good, None, None
        elif saved.retraining and not version.manifest.held:
            saved.fit = version.manifest.address
        origin, parent = self._origin or (None, version.manifest.parent)
        held = saved.retraining or version.manifest.held
        saved.manifest = replace(
            version.manifest,
            parent=parent,
            held=held,
            last_good=last_good if held else None,
            published_ms=now_ms,
            origin=origin,
            instance_filter=self._instance_filter,
            bookmark=Bookmark(topic_id, tuple(offsets), self._passed),
        )
        self._origin = None
        self.save()
        return version._replace(manifest=saved.manifest)

    def save(self) -> None:
        """Records the progress. Call it only while the model is as it was last published."""
        saved = self.saved
        saved.done, saved.passed = self.merge.done, self._passed
        saved.furthest, saved.furthest_passed = self._furthest, self._furthest_passed

    @property
    def _has_caught_up(self) -> bool:
        return self.merge.done.order >= self._furthest.order

    def _count(self, rows: Array, *, was_behind: bool) -> None:
        if not self._has_caught_up:
            self._passed = min(self._passed + _instances_in(rows), self._furthest_passed)
            return
        if self.merge.done.epoch == self._furthest.epoch and was_behind:
            rows = take_rows(rows, ~at_or_before(rows, self._furthest))
        self._furthest_passed += _instances_in(rows)
        self._furthest, self._passed = self.merge.done, self._furthest_passed


def _instances_in(rows: Array) -> int:
    return sum(count_kinds(rows, DEFAULT_TARGET).values())
