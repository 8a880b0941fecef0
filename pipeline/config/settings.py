"""Every setting, with its type, default and meaning.

The docstrings here are shown to users, in the manual's reference and in the file that `pctr init` writes.
"""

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
    """These settings say how commands and workers connect to a secured Kafka cluster."""

    protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    """Chooses whether connections use TLS, a SASL login, both or neither."""
    ca_file: str | None = None
    """Names a PEM file of the certificate authorities to trust. By default, the system's are trusted."""
    certificate_file: str | None = None
    """Names the PEM file of this client's certificate, for mutual TLS."""
    key_file: str | None = None
    """Names the PEM file of that certificate's private key."""
    key_password: Secret | None = None
    """Decrypts the key file, if it is encrypted."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """Chooses how to log in, when the protocol uses SASL."""
    username: str | None = None
    """Sets the user name for the SASL login."""
    password: Secret | None = None
    """Sets the password for the SASL login."""


class Topics(Section, frozen=True):
    """Each setting gives a topic's full name. By default, that is the prefix followed by the topic's own name."""

    requests: Name | None = None
    """Names the input topic of requests for ads."""
    impressions: Name | None = None
    """Names the input topic of impressions, which report that an ad was shown."""
    engagements: Name | None = None
    """Names the input topic of clicks and other engagements."""
    instances: Name | None = None
    """Names the topic to which the join writes training instances."""
    models: Name | None = None
    """Names the topic in which the trainer announces each model version."""
    predictions: Name | None = None
    """Names the topic to which the scorer writes a prediction for each request."""
    dead_letters: Name | None = None
    """Names the topic to which rejected records are written."""
    write_overridden_inputs: bool = False
    """Lets pctr create and write to the input topics named here. Otherwise it only reads them."""


class StreamMapping(Section, frozen=True):
    """These settings say which records belong to this stream, and where their fields are."""

    types: Annotated[tuple[str | int | bool, ...], Meta(max_length=1000)] = ()
    """Lists the values of mapping.type_field, in any letter case, that mark this stream. By default, all do."""
    request_id: str | None = None
    """Gives the path of the request's id. By default, mapping.request_id is used."""
    user_id: str | None = None
    """Gives the path of the user's id. By default, mapping.user_id is used."""
    timestamp: str | None = None
    """Gives the path of the event's time. By default, mapping.timestamp is used."""
    ad_id: str | None = None
    """Gives the path of the ad's id, which in a request is within each ad. By default, mapping.ad_id is used."""


class RequestMapping(StreamMapping, frozen=True):
    """These settings say which records are requests, and where their fields are."""

    arm: str = "arm"
    """Gives the path of the A/B test's arm."""
    user: FieldNames = ("user.*",)
    """Lists the user's features. Each is PATH, NAME=PATH, or PATH.* for all the members of an object."""
    context: FieldNames = ("context.*",)
    """Lists the context's features. Each is PATH, NAME=PATH or PATH.*."""
    ads: str = "ads"
    """Gives the path of the list of ads, or of a single ad. With ".", the record itself is the ad."""
    advertiser_id: str = "advertiser_id"
    """Gives the path of the advertiser's id within each ad."""
    position: str = "position"
    """Gives the path of the feed position within each ad."""
    bid: str = "bid"
    """Gives the path of the bid within each ad."""
    price: str = "price"
    """Gives the path of the price per click within each ad."""
    pctr: str = "pctr"
    """Gives the path, within each ad, of the click probability that was predicted when it was served."""
    text: str = "text"
    """Gives the path of the text within each ad."""
    topics: str = "topics"
    """Gives the path of the topics within each ad."""
    keywords: str = "keywords"
    """Gives the path of the keywords within each ad."""
    features: FieldNames = ("features.*",)
    """Lists the ad's other features, by paths within each ad. Each is PATH, NAME=PATH or PATH.*."""


class EngagementMapping(StreamMapping, frozen=True):
    """These settings say which records are engagements, and where their fields are."""

    kind: str = "kind"
    """Gives the path of the engagement's kind. If the field is absent, or this is "", the kind is "click"."""


class Mappings(Section, frozen=True):
    """A mapping lets pctr read records of another shape. It locates each field by a path, such as "data.ad.id"."""

    enabled: bool = True
    """Applies the mapping. Turn it off to read a folder that is already in pctr's own shape."""
    type_field: str = "type"
    """Gives the path of the field that holds a record's type, for the streams that list `types`."""
    request_id: str = "request_id"
    """Gives the path of the request's id in all three streams."""
    user_id: str = "user_id"
    """Gives the path of the user's id in all three streams."""
    timestamp: str = "timestamp"
    """Gives the path of the event's time in all three streams."""
    ad_id: str = "ad_id"
    """Gives the path of the ad's id in all three streams. In a request, the path is within each ad."""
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
        """Returns the path of one of pctr's fields in a stream's records, as it is written in the config."""
        given = getattr(getattr(self, stream), member)
        return str(getattr(self, member)) if given is None else given if isinstance(given, str) else ", ".join(given)


class Join(Section, frozen=True):
    """The join turns requests, impressions and engagements into training instances."""

    label_window: Duration = Duration.parse("8h")
    """An impression or engagement matches its request only if their times are at most this far apart."""
    session_window: Duration = Duration.parse("15m")
    """A clicked and an unclicked ad of one request form a session pair within this time of the request."""
    pseudo_window: Duration = Duration.parse("8h")
    """A clicked and an unclicked ad of two requests by one user form a pseudo-pair within this time."""
    max_pseudo_pairs: Annotated[int, Meta(ge=0, le=1000)] = 32
    """Limits how many pseudo-pairs one impression or engagement can form."""
    pairing: Literal["both", "on_click"] = "both"
    """With "on_click", a clicked ad pairs only with ads shown before the click. With "both", later ads pair too."""
    max_disorder: Duration = Duration.parse("1s")
    """Events may be this far out of order within a partition before they count as late."""
    allowed_lateness: Duration = Duration.parse("1h")
    """The join keeps an ad for this long after its window ends, so that late events still match."""
    cache_mb: Count = 128
    """Sets the megabytes that cache recent ads, over all partitions. Other ads are read from RocksDB."""


class Model(Section, frozen=True):
    """Each `[models.NAME]` section defines a model. A setting that is left unset takes its method's default."""

    method: MethodName | None = None
    """Chooses the learning method. By default, a model named after a method uses it, and others use "default"."""
    targets: Annotated[tuple[str, ...], Meta(min_length=1)] = ("click", "retweet", "reply", "favorite")
    """Lists the kinds of engagement that count as a positive label."""
    bits: Annotated[int, Meta(ge=10, le=28)] = 22
    """The model has 2**bits hashed weights, of 16 bytes each."""
    pair_weight: Weight | None = None
    """Sets the weight of a session pair in training, where a single instance has weight 1."""
    pseudo_weight: Weight | None = None
    """Sets the weight of a pseudo-pair in training. Pairs whose requests are far apart get less than this."""
    pseudo_window: Duration | None = None
    """Gives this model a shorter window for pseudo-pairs than join.pseudo_window."""
    pairing: Literal["both", "on_click"] | None = None
    """With "both", this model also learns from pairs whose unclicked ad was shown after the click."""
    learning_rate: Annotated[float, Meta(gt=0, le=10)] | None = None
    """Sets the step size of gradient descent. The "default" method does not use it."""
    l2: Annotated[float, Meta(ge=0, le=1)] | None = None
    """Sets how strongly weights are pulled toward zero. The "default" method does not use it."""
    platt_slope: Annotated[float, Meta(ge=-1000, le=1000)] | None = None
    """Multiplies the score, to calibrate it as log odds. The "default" method does not use it."""
    platt_intercept: Annotated[float, Meta(ge=-1000, le=1000)] | None = None
    """This is added to the score after platt_slope is applied. The "default" method does not use it."""
    drop: FieldNames = ()
    """Leaves out fields, such as "user.country", or groups of features, such as "user:history" or "context:*"."""
    crosses: FieldNames = ()
    """Lists pairs of fields whose combinations become features, such as "context.device * ad.features.format"."""
    ids: FieldNames = ()
    """Lists the fields whose numbers are only codes, and not amounts."""
    numbers: FieldNames = ()
    """Lists the fields whose integers are only amounts, and not codes."""
    cuts: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Gives the values at which to cut a numeric field into buckets. `pctr tune` can find them."""
    word_vectors: str | None = None
    """Names a word2vec-format file or a static embedding model, with which texts are compared by meaning."""
    gates: bool = True
    """Keeps a new version from being served if it is clearly worse or miscalibrated."""


class Auction(Section, frozen=True):
    """These settings are the rules of the auction that POST /v1/auction runs."""

    reserve_price: Price = 0.01
    """A lower bid cannot win, and no winner pays less than this for an engagement."""
    pctr_floor: Share = 0.0
    """An ad whose predicted click probability is lower than this is not shown."""


class Arm(Section, frozen=True):
    """Each `[arms.NAME]` section defines an arm of the A/B test."""

    bins: str = ""
    """Users are hashed into 200 equal bins. This lists the arm's bins, as in "0-49" or "0-9,100-109"."""
    model: ModelName = DEFAULT_MODEL
    """Names the model that ranks the ads in this arm's auctions."""
    random_share: Share = 0.0
    """In this fraction of the arm's requests, the winners are chosen at random."""
    reserve_price: Price | None = None
    """Overrides auction.reserve_price for this arm."""
    pctr_floor: Share | None = None
    """Overrides auction.pctr_floor for this arm."""


class Experiment(Section, frozen=True):
    """These settings describe the A/B test that the arms belong to."""

    name: str = "experiment"
    """The name is hashed with each user's id, so a new name reassigns the users to bins."""
    baseline: str | None = None
    """Names the arm that the others are compared with."""


class Http(Section, frozen=True):
    """These settings say where a worker serves scores, auctions, probes, metrics and the dashboard."""

    host: str = "127.0.0.1"
    """The worker listens on this address."""
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """The worker listens on this port. By default it uses 8080, or a free port if that is taken."""
    token: Secret | None = None
    """Callers must send this as a bearer token. It is required unless the host is a loopback address."""


class Settings(Section, frozen=True):
    bootstrap_servers: Annotated[str, Meta(min_length=1)] = "127.0.0.1:9092"
    """Lists the Kafka brokers, as host:port separated by commas."""
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{0,100}$")] = "pctr."
    """This goes before the name of each topic, consumer group and transactional id."""
    state_dir: str = "pctr-state"
    """A worker keeps a local copy of its state in this folder. Each worker needs its own."""
    slots: Annotated[tuple[Annotated[int, Meta(ge=0, le=1_000_000)], ...], Meta(min_length=1)] = (1, 2)
    """Lists the feed positions that hold ads. An ad with no position is taken to be in the first."""
    log_level: Literal["info", "debug"] = "info"
    """With "debug", workers also log what Faust and its Kafka client are doing."""
    log_format: Literal["text", "json"] = "text"
    """With "json", each line of the log is a JSON object."""
    security: Security = field(default_factory=Security)
    topics: Topics = field(default_factory=Topics)
    mapping: Mappings = field(default_factory=Mappings)
    join: Join = field(default_factory=Join)
    models: dict[ModelName, Model] = field(default_factory=dict)
    """There is always a model named "default"."""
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
        """Returns the streams that are read from this stream's topic, including itself."""
        sharing = (other for other in STREAMS if self._input_topic(other) == self._input_topic(stream))
        return tuple(sharing) if self.mapping.enabled else (stream,)

    def is_mapped(self, stream: str) -> bool:
        """Decides whether a stream's records must be rewritten or routed by type before they are parsed."""
        given, defaults = self.mapping, Mappings()
        members = (name for name in getattr(given, stream).__struct_fields__ if name != "types")
        is_renamed = any(given.path(stream, name) != defaults.path(stream, name) for name in members)
        is_sorted = bool(getattr(given, stream).types) or len(self.sharing_with(stream)) > 1
        return given.enabled and (is_renamed or is_sorted)

    def _input_topic(self, stream: str) -> str:
        return getattr(self.topics, stream) or self.prefix + stream

    def method_of(self, name: str) -> MethodName:
        return self.models[name].method or next((method for method in METHOD_NAMES if method == name), "default")
