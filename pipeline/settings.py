"""Every setting, with its type, default and meaning."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from pipeline.times import Duration

DEFAULT_MODEL = "default"
ROLES = ("ingest", "join", "train", "score")

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Secret(str):
    """Text that stays out of logs and tracebacks."""

    def __repr__(self) -> str:
        return "'<hidden>'"


class Security(Section, frozen=True):
    """How every command and agent connects to a secured cluster."""

    protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    ca_file: str | None = None
    """The authorities to trust, as PEM. By default, the system's."""
    certificate_file: str | None = None
    """This client's certificate for mutual TLS, as PEM."""
    key_file: str | None = None
    key_password: Secret | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: Secret | None = None


class Topics(Section, frozen=True):
    """Names to use in place of the prefix plus the topic's own name."""

    requests: Name | None = None
    impressions: Name | None = None
    engagements: Name | None = None
    instances: Name | None = None
    models: Name | None = None
    predictions: Name | None = None
    dead_letters: Name | None = None
    write_overridden_inputs: bool = False
    """An overridden input topic is someone else's. Set this to let pctr create it and write to it."""


class Join(Section, frozen=True):
    label_window: Duration = Duration.parse("8h")
    """How far a callback's time may be from its request's."""
    session_window: Duration = Duration.parse("15m")
    """How long after a request two of its ads may pair."""
    pseudo_window: Duration = Duration.parse("8h")
    """How long after a request one of its ads may pair with an ad of another."""
    max_pseudo_pairs: Annotated[int, Meta(ge=0, le=1000)] = 32
    """The most pseudo-pairs that one callback forms."""
    pairing: Literal["both", "on_click"] = "both"
    """With "on_click", an ad shown after the click does not pair with it."""
    max_disorder: Duration = Duration.parse("1s")
    """How far out of order events may be within a partition and still not be late."""
    allowed_lateness: Duration = Duration.parse("1h")
    """How long the window is kept past its end, for late events."""
    cache_mb: Count = 128
    """Memory for the features of recent ads, over all partitions. The rest are read from RocksDB."""


class Model(Section, frozen=True):
    targets: Annotated[tuple[str, ...], Meta(min_length=1)] = ("click", "retweet", "reply", "favorite")
    """The kinds of engagement that count as positive."""
    bits: Annotated[int, Meta(ge=10, le=28)] = 22
    """The model has 2**bits hashed coordinates, of 16 bytes each."""
    pair_weight: Annotated[float, Meta(ge=0, le=100)] = 0.1
    """What a pair counts for, beside a single instance."""


class Models(Section, frozen=True):
    default: Model = field(default_factory=Model)


class Http(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """By default 8080, or a free port if that is taken."""
    token: Secret | None = None
    """Callers must send it as a bearer token. Required unless the host is loopback."""


class Settings(Section, frozen=True):
    bootstrap_servers: Annotated[str, Meta(min_length=1)] = "127.0.0.1:9092"
    """Kafka brokers, as host:port separated by commas."""
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{0,100}$")] = "pctr."
    """Goes before the name of each topic, consumer group and transactional id."""
    state_dir: str = "pctr-state"
    """A worker's local copy of its state. Each worker needs its own."""
    slots: Annotated[tuple[Annotated[int, Meta(ge=0, le=1_000_000)], ...], Meta(min_length=1)] = (1, 2)
    """The feed positions that hold ads. An ad with no position is taken to be in the first."""
    log_level: Literal["info", "debug"] = "info"
    """With "debug", workers also log what Faust and its Kafka client are doing."""
    security: Security = field(default_factory=Security)
    topics: Topics = field(default_factory=Topics)
    join: Join = field(default_factory=Join)
    models: Models = field(default_factory=Models)
    http: Http = field(default_factory=Http)
