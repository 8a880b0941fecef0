"""Every setting, with its type, default and meaning."""

from itertools import combinations
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, force_setattr

from pipeline.config.json_paths import alternatives, gathered, list_levels
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.times import Duration

DEFAULT_MODEL = "default"
ROLES = ("ingest", "join", "train", "score", "monitor")
_ALWAYS_READ = ("type_field", "request_id", "user_id", "timestamp", "ad_id")

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
MODEL_NAME_PATTERN = r"\A[a-z][a-z0-9_-]{0,39}\Z"
ModelName = Annotated[str, Meta(pattern=MODEL_NAME_PATTERN)]
MethodName = Literal["default", "pointwise", "pairwise", "combined", "pseudo"]
METHOD_NAMES: tuple[MethodName, ...] = get_args(MethodName)
FieldNames = Annotated[tuple[str, ...], Meta(max_length=1000)]
Weight = Annotated[float, Meta(ge=0, le=1000)]
Price = Annotated[float, Meta(ge=0, le=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]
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
    """Whether connections use TLS, a SASL login, both or neither."""
    ca_file: str | None = None
    """The authorities to trust, as PEM. By default, the system's."""
    certificate_file: str | None = None
    """This client's certificate for mutual TLS, as PEM."""
    key_file: str | None = None
    """The private key of the certificate, as PEM."""
    key_password: Secret | None = None
    """The password of the key file, if it is encrypted."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How to log in, with a SASL protocol."""
    username: str | None = None
    """The SASL user."""
    password: Secret | None = None
    """The SASL user's password."""


class Topics(Section, frozen=True):
    """Names to use in place of the prefix plus the topic's own name."""

    requests: Name | None = None
    """The input topic of requests for ads."""
    impressions: Name | None = None
    """The input topic of ads that were shown."""
    engagements: Name | None = None
    """The input topic of clicks and other engagements."""
    instances: Name | None = None
    """Where the join writes single and paired instances."""
    models: Name | None = None
    """Where the trainer writes a record for each version."""
    predictions: Name | None = None
    """Where the scorer writes its predictions for the requests topic."""
    dead_letters: Name | None = None
    """Where rejected records go."""
    write_overridden_inputs: bool = False
    """An overridden input topic is someone else's. Set this to let pctr create it and write to it."""


class StreamMapping(Section, frozen=True):
    """Which records are this stream's, and where its fields lie in them."""

    types: Annotated[tuple[str | int | bool, ...], Meta(max_length=1000)] = ()
    """The values of mapping.type_field, in any letter case, that mark this stream's records. By default, any."""
    request_id: str | None = None
    """The path of the request's id. By default, mapping.request_id."""
    user_id: str | None = None
    """The path of the user's id. By default, mapping.user_id."""
    timestamp: str | None = None
    """The path of the event's time. By default, mapping.timestamp."""
    ad_id: str | None = None
    """The path of the ad's id; in a request, from each ad. By default, mapping.ad_id."""


class RequestMapping(StreamMapping, frozen=True):
    """Which records are requests, and where their fields lie."""

    arm: str = "arm"
    """The path of the A/B arm."""
    user: FieldNames = ("user.*",)
    """What is gathered into `user`. Each is PATH, NAME=PATH, or PATH.* for all the members of an object."""
    context: FieldNames = ("context.*",)
    """What is gathered into `context`. Each is PATH, NAME=PATH or PATH.*."""
    ads: str = "ads"
    """The path of the list of ads, or of the one ad. With ".", the record itself is the ad."""
    advertiser_id: str = "advertiser_id"
    """The path of the advertiser's id, from each ad."""
    position: str = "position"
    """The path of the position in the feed, from each ad."""
    bid: str = "bid"
    """The path of the bid, from each ad."""
    price: str = "price"
    """The path of the price per click, from each ad."""
    pctr: str = "pctr"
    """The path of the prediction that was served, from each ad."""
    text: str = "text"
    """The path of the text, from each ad."""
    topics: str = "topics"
    """The path of the topics, from each ad."""
    keywords: str = "keywords"
    """The path of the keywords, from each ad."""
    features: FieldNames = ("features.*",)
    """What is gathered into `features`, from each ad. Each is PATH, NAME=PATH or PATH.*."""


class EngagementMapping(StreamMapping, frozen=True):
    """Which records are engagements, and where their fields lie."""

    kind: str = "kind"
    """The path of the kind. Where it is absent, or with "", an engagement is a click."""


class Mappings(Section, frozen=True):
    """Where pctr's fields lie in records of another shape, as paths such as "properties.ad.id"."""

    enabled: bool = True
    """Turn it off to read a folder that is in pctr's own shape."""
    type_field: str = "type"
    """The path of the field that says what a record is, for the streams that list `types`."""
    request_id: str = "request_id"
    """The path of the request's id, in all three streams."""
    user_id: str = "user_id"
    """The path of the user's id, in all three streams."""
    timestamp: str = "timestamp"
    """The path of the event's time, in all three streams."""
    ad_id: str = "ad_id"
    """The path of the ad's id, in all three streams; in a request, from each ad."""
    requests: RequestMapping = field(default_factory=RequestMapping)
    impressions: StreamMapping = field(default_factory=StreamMapping)
    engagements: EngagementMapping = field(default_factory=EngagementMapping)

    def __post_init__(self) -> None:
        for place, section in (("mapping", self), *((f"mapping.{name}", getattr(self, name)) for name in STREAMS)):
            for name, value in asdict(section).items():
                try:
                    if name == "ads":
                        list_levels(value)
                    elif isinstance(value, tuple) and name != "types":
                        gathered(value)
                    elif isinstance(value, str) and not alternatives(value) and name in _ALWAYS_READ:
                        raise ValueError("it cannot be empty. Give the path of a field")
                except ValueError as error:
                    raise PctrError(f"{place}.{name}: {str(error).removesuffix('.')}.") from None
        if self.type_field != "type" and not any(getattr(self, name).types for name in STREAMS):
            raise PctrError("mapping.type_field is set, but no stream lists its values. Set mapping.STREAM.types.")

    def path(self, stream: str, member: str) -> str:
        """Where one of pctr's fields lies, as the config spells it."""
        given = getattr(getattr(self, stream), member)
        return str(getattr(self, member)) if given is None else given if isinstance(given, str) else ", ".join(given)


class Join(Section, frozen=True):
    """How requests, impressions and engagements become instances."""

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
    """A named model, under `[models.NAME]`. What is left unset is its method's default."""

    method: MethodName | None = None
    """By default the method that it is named after, or else "default"."""
    targets: Annotated[tuple[str, ...], Meta(min_length=1)] = ("click", "retweet", "reply", "favorite")
    """The kinds of engagement that count as positive."""
    bits: Annotated[int, Meta(ge=10, le=28)] = 22
    """The model has 2**bits hashed coordinates, of 16 bytes each."""
    pair_weight: Weight | None = None
    """What a session pair counts for, beside a single instance: the paper's w_p."""
    pseudo_weight: Weight | None = None
    """What a pseudo-pair counts for, beside a single instance. It is multiplied by the pair's own weight."""
    pseudo_window: Duration | None = None
    """The paper's N, if this model is to use a shorter one than the join's."""
    pairing: Literal["both", "on_click"] | None = None
    """With "both", this model also learns the pairs whose other ad was shown after the click."""
    learning_rate: Annotated[float, Meta(gt=0, le=10)] | None = None
    """The step size of a published method."""
    l2: Annotated[float, Meta(ge=0, le=1)] | None = None
    """How strongly a published method pulls weights toward zero."""
    platt_slope: Annotated[float, Meta(ge=-1000, le=1000)] | None = None
    """With the intercept, it turns a published method's score into log odds."""
    platt_intercept: Annotated[float, Meta(ge=-1000, le=1000)] | None = None
    """What is added to a published method's score, after the slope, to give log odds."""
    drop: FieldNames = ()
    """Fields such as "user.country", and groups of features such as "user:history" or "context:*", to leave out."""
    crosses: FieldNames = ()
    """Pairs of fields to learn together, such as "context.device * ad.features.format"."""
    ids: FieldNames = ()
    """Fields whose numbers are only codes."""
    numbers: FieldNames = ()
    """Fields whose integers are only amounts."""
    cuts: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """For a numeric field, where to cut it into categories. `pctr tune` finds these with boosted trees."""
    word_vectors: str | None = None
    """A word2vec-format file, or the name of a static embedding model."""
    gates: bool = True
    """Whether a version that is clearly worse or miscalibrated is held back from serving."""


class Auction(Section, frozen=True):
    """The rules of POST /v1/auction."""

    reserve_price: Price = 0.01
    """The least bid that can win, and the least price of an engagement."""
    pctr_floor: Share = 0.0
    """An ad with a lower prediction is not shown."""


class Arm(Section, frozen=True):
    """An arm of the experiment, under `[arms.NAME]`."""

    bins: str = ""
    """Its users, out of 200 bins of 0.5%, as in "0-49" or "0-9,100-109"."""
    model: ModelName = DEFAULT_MODEL
    """The model that ranks its auctions."""
    random_share: Share = 0.0
    """The share of its requests whose winners are picked at random."""
    reserve_price: Price | None = None
    """This arm's reserve price. By default the auction's."""
    pctr_floor: Share | None = None
    """This arm's least prediction for an ad to be shown. By default the auction's."""


class Experiment(Section, frozen=True):
    """The A/B test that the arms belong to."""

    name: str = "experiment"
    """It is hashed with each user's id, so a new name deals the users out afresh."""
    baseline: str | None = None
    """The arm that the others are compared with."""


class Http(Section, frozen=True):
    """Where a worker serves scores, auctions, probes, metrics and the dashboard."""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """The port to listen on. By default 8080, or a free port if that is taken."""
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
    log_format: Literal["text", "json"] = "text"
    """With "json", each line of the log is one object."""
    security: Security = field(default_factory=Security)
    topics: Topics = field(default_factory=Topics)
    mapping: Mappings = field(default_factory=Mappings)
    join: Join = field(default_factory=Join)
    models: dict[ModelName, Model] = field(default_factory=dict)
    """There is always one named "default"."""
    auction: Auction = field(default_factory=Auction)
    experiment: Experiment = field(default_factory=Experiment)
    arms: dict[ModelName, Arm] = field(default_factory=dict)
    http: Http = field(default_factory=Http)

    def __post_init__(self) -> None:
        force_setattr(self, "models", {DEFAULT_MODEL: Model()} | self.models)
        for name, model in self.models.items():
            if (model.pseudo_window or 0) > self.join.pseudo_window:
                raise PctrError(f"models.{name}.pseudo_window is longer than join.pseudo_window.")
        for first, second in combinations(STREAMS, 2):
            # A flat record can be both a request and its impression, but a click is never known without a type.
            is_flat = second == "impressions" and self.mapping.requests.ads != "ads"
            if second in self.sharing_with(first) and not is_flat and not getattr(self.mapping, second).types:
                raise PctrError(
                    f"{self._input_topic(first)} would hold both {first} and {second}. Tell them apart with "
                    f"mapping.{second}.types, or give each its own name under [topics]."
                )

    def sharing_with(self, stream: str) -> tuple[str, ...]:
        """The streams that are read from this one's topic, itself included."""
        sharing = (other for other in STREAMS if self._input_topic(other) == self._input_topic(stream))
        return tuple(sharing) if self.mapping.enabled else (stream,)

    def is_mapped(self, stream: str) -> bool:
        """Whether its records are in a shape other than pctr's own."""
        given, usual = self.mapping, Mappings()
        members = (name for name in getattr(given, stream).__struct_fields__ if name != "types")
        is_renamed = any(given.path(stream, name) != usual.path(stream, name) for name in members)
        is_sorted = bool(getattr(given, stream).types) or len(self.sharing_with(stream)) > 1
        return given.enabled and (is_renamed or is_sorted)

    def _input_topic(self, stream: str) -> str:
        return getattr(self.topics, stream) or self.prefix + stream

    def method_of(self, name: str) -> MethodName:
        return self.models[name].method or next((method for method in METHOD_NAMES if method == name), "default")
