"""Names, creates and checks the pipeline's topics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from confluent_kafka.admin import NewTopic, TopicMetadata  # type: ignore[attr-defined]

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.kafka.catalogue import TopicSpec, catalogue
from pipeline.kafka.clients import Cluster
from pipeline.kafka.errors import MissingTopic
from pipeline.kafka.topic_rules import MAX_MESSAGE_BYTES, SAFE_IN_SYNC, SAFE_REPLICAS, Problem, topic_problems

RESCALE = (
    "To rescale, run `pctr topics create --partitions N` with a new --prefix and the input topics' present names "
    "under [topics], and let the new workers read the inputs again."
)


class _Missing(Problem):
    pass


@dataclass(frozen=True)
class TopicNames:
    requests: str
    impressions: str
    engagements: str
    by_user: str
    join_changelog: str
    instances: str
    models: str
    weights: str
    releases: str
    checkpoints: str
    predictions: str
    scores: str
    monitor_changelog: str
    quality: str
    dead_letters: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(**{spec.attribute: name for name, spec in _named_specs(settings)})

    @property
    def inputs(self) -> tuple[str, str, str]:
        return self.requests, self.impressions, self.engagements


def require_writable_inputs(settings: Settings) -> None:
    for spec in catalogue().topics:
        if spec.kind == "input" and (refusal := refusal_to_write(settings, spec.name, in_own_shape=False)):
            raise PctrError(refusal)


def refusal_to_write(settings: Settings, stream: str, *, in_own_shape: bool = True) -> str | None:
    """Returns why events may not be written to a stream's topic, or None if they may."""
    if in_own_shape and settings.is_mapped(stream):
        return (
            f"{stream} are read through a mapping, so events in pctr's own shape cannot be written there. "
            "Send them in the topic's shape with a Kafka client, or give that stream an unmapped topic of its own."
        )
    name = getattr(TopicNames.of(settings), stream)
    if _is_someone_elses(settings, spec := _specs(settings)[name]):
        return (
            f"topics.{spec.attribute} names {name}, which pctr takes to be someone else's and will not write to. "
            "If it may, set topics.write_overridden_inputs = true."
        )
    return None


def create_topics(settings: Settings, partitions: int | None = None) -> list[str]:
    """Makes the topics that are missing and pctr's to make. Returns their names, once they can be written to."""
    cluster, specs = Cluster(settings), _specs(settings)
    existing = cluster.existing(specs)
    spread = partitions or catalogue().default_partitions
    counts = {"single": 1, "any": spread, "by-user": next(iter(_by_user_counts(specs, existing).values()), spread)}
    replicas = min(SAFE_REPLICAS, cluster.broker_count)
    # These are set so that a broker's own defaults cannot drop or refuse records.
    common = {"retention.bytes": -1, "max.message.bytes": MAX_MESSAGE_BYTES}
    if replicas == SAFE_REPLICAS:
        common["min.insync.replicas"] = SAFE_IN_SYNC
    return cluster.create(
        [
            NewTopic(
                name,
                num_partitions=counts[spec.partitioning],
                replication_factor=replicas,
                config={setting: str(value) for setting, value in (common | spec.config).items()},
            )
            for name, spec in specs.items()
            if name not in existing and not _is_someone_elses(settings, spec)
        ]
    )


def check_topics(settings: Settings) -> list[Problem]:
    """Returns what is wrong with the topics, with the fatal problems first."""
    cluster, specs = Cluster(settings), _specs(settings)
    existing = cluster.existing(specs)
    problems = list(_missing(settings, {name: spec for name, spec in specs.items() if name not in existing}))
    counts = _by_user_counts(specs, existing)
    if len(set(counts.values())) > 1:
        usual = next(iter(counts))
        odd = (name for name, count in counts.items() if count != counts[usual])
        listed = ", ".join(f"{name} has {counts[name]}" for name in (usual, *odd))
        problems.append(Problem(f"These topics must have the same number of partitions, but {listed}. {RESCALE}"))
    for name, metadata in existing.items():
        problems += topic_problems(specs[name], metadata, cluster.topic_config(name), cluster.broker_count)
    return sorted(problems, key=lambda problem: not problem.fatal)


def require_topics(settings: Settings) -> None:
    fatal = [problem for problem in check_topics(settings) if problem.fatal]
    if fatal:
        more = f" `pctr topics check` lists {len(fatal) - 1} more." if len(fatal) > 1 else ""
        raise (MissingTopic if isinstance(fatal[0], _Missing) else PctrError)(fatal[0].message + more)


def _specs(settings: Settings) -> dict[str, TopicSpec]:
    """Returns each topic by its full name. One that streams share is someone else's if any of them says so."""
    return dict(sorted(_named_specs(settings), key=lambda named: _is_someone_elses(settings, named[1])))


def _named_specs(settings: Settings) -> Iterator[tuple[str, TopicSpec]]:
    firsts: dict[str, TopicSpec] = {}
    for spec in catalogue().topics:
        name = _override(settings, spec) or settings.prefix + spec.name
        first = firsts.setdefault(name, spec)
        if first is not spec and not (spec.kind == "input" and first.name in settings.sharing_with(spec.name)):
            raise PctrError(
                f"{name} would hold both {first.name} and {spec.name}. Give each its own name under [topics]."
            )
        yield name, spec


def _override(settings: Settings, spec: TopicSpec) -> str | None:
    return getattr(settings.topics, spec.attribute, None)


def _is_someone_elses(settings: Settings, spec: TopicSpec) -> bool:
    return spec.kind == "input" and bool(_override(settings, spec)) and not settings.topics.write_overridden_inputs


def _by_user_counts(specs: Mapping[str, TopicSpec], existing: Mapping[str, TopicMetadata]) -> dict[str, int]:
    return {name: len(found.partitions) for name, found in existing.items() if specs[name].partitioning == "by-user"}


def _missing(settings: Settings, missing: Mapping[str, TopicSpec]) -> Iterator[Problem]:
    where = f"Kafka at {settings.bootstrap_servers}"
    if ours := [name for name, spec in missing.items() if not _is_someone_elses(settings, spec)]:
        listed = ", ".join(ours) if len(ours) <= 3 else f"{ours[0]}, nor {len(ours) - 1} others that pctr needs"
        yield _Missing(f"{where} has no topic {listed}. Run `pctr topics create`, or check --prefix.")
    for name, spec in missing.items():
        if name not in ours:
            yield _Missing(
                f"{where} has no topic {name}. Check topics.{spec.attribute}, "
                "or set topics.write_overridden_inputs = true and run `pctr topics create`."
            )
