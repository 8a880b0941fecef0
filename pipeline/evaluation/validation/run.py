"""Validates the events of a folder, or of the topics, by reading and joining them just as a replay does."""

import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.config.settings import Settings
from pipeline.evaluation.event_sources import NoEvents, PastEvents
from pipeline.evaluation.replay import Replay
from pipeline.evaluation.validation.validator import Validator
from pipeline.evaluation.validation.volumes import check_paths
from pipeline.ingest.mapping import MappedRecords
from pipeline.ingest.rejections import Reason
from pipeline.ingest.step import IngestedEvents, Selection
from pipeline.kafka.input_topics import TopicRecords
from pipeline.kafka.reader import topic_partition_of
from pipeline.native.kernels import Array
from pipeline.storage.event_folder import Lines
from pipeline.system.progress import Progress
from pipeline.types.counts import summarise

_EXAMPLES_PER_REASON = 5
_WITHIN_SOURCE = re.compile(r":\d+$|\[\d+\]@\d+$")


def validate(folder: Path | None, selection: Selection, settings: Settings, progress: Progress) -> dict[str, Any]:
    """Returns what `pctr validate --json` prints."""
    events, validator = PastEvents(folder, settings), Validator(settings, is_live=folder is None)
    rejected: dict[tuple[str, str], dict[str, Any]] = {}

    def reject(place: str, reason: Reason) -> None:
        source = _WITHIN_SOURCE.sub("", place)
        group = rejected.setdefault(
            (source, reason.code), {"source": source, "code": reason.code, "events": 0, "examples": []}
        )
        group["events"] += 1
        if group["events"] <= _EXAMPLES_PER_REASON:
            group["examples"].append({"place": place, "reason": reason.text})

    def see(part: Lines | TopicRecords, mapped: MappedRecords, ingested: IngestedEvents) -> None:
        sources = {name: holds[mapped.numbers] for name, holds in _sources(part).items()}
        validator.see(mapped.stream, ingested, lambda number: part.place(int(mapped.numbers[number])), sources)

    with closing(Replay(settings, selection)) as replay:
        with progress("Reading", events.size) as advance, suppress(NoEvents):
            events.feed(replay, reject, advance=advance, on_ingested=see)
        with progress("Joining", replay.rows) as advance:
            verdict = validator.conclude(replay.run(advance), replay.counts)
    verdict.findings.extend(check_paths(events.mapper.never_found()))
    return {
        "ok": not rejected and not any(finding.is_problem for finding in verdict.findings),
        **summarise(replay.counts, live=False),
        **verdict._asdict(),
        "findings": [finding._asdict() for finding in verdict.findings],
        "rejected": sorted(rejected.values(), key=lambda group: -group["events"]),
    }


def _sources(part: Lines | TopicRecords) -> dict[str, Array]:
    """Returns, for the file or for each partition, which of the records came from it."""
    if isinstance(part, Lines):
        return {part.file.name: np.ones(len(part.texts.starts), np.bool_)}
    topic, _ = topic_partition_of(part.records[0])
    partitions = np.array([record.partition() for record in part.records])
    return {f"{topic}[{partition}]": partitions == partition for partition in np.unique(partitions).tolist()}
