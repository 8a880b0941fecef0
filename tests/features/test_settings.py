import json

import msgspec
import pytest

from pipeline.config.limits import MAX_VALUES_PER_AD
from pipeline.errors import FormatError, PctrError
from pipeline.features.families import CROSS, KINDS, NAMED_CROSS
from pipeline.features.field_names import key_of
from pipeline.features.named_crosses import MAX_NAMED_COORDINATES
from pipeline.features.settings import MAX_CROSSES, FeatureSettings
from pipeline.ingest.parse import parse
from pipeline.model.learner import Learner, ModelSpec
from pipeline.scoring.scores import score_one
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Manifest, Version
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.features.worlds import coordinates, log_of, nrig, of_kind, settings_for
from tests.ingest.parsing import NOW_MS
from tests.support import specimens
from tests.support.driver import history_of

USUAL = settings_for()
PARTS = {
    "user": {"country": "NZ", "age": 40, "interests": ["tea", "maps"]},
    "context": {"device": "ios", "posts": ["tea for two"]},
    "text": "Green tea",
    "topics": ["tea"],
    "advertiser_id": "v",
    "features": {"format": "video"},
}


@pytest.mark.parametrize(
    ("name", "without"),
    [
        ("user.country", {"user": {"age": 40, "interests": ["tea", "maps"]}}),
        ("interests", {"user": {"country": "NZ", "age": 40}}),
        ("context.posts", {"context": {"device": "ios"}}),
        ("ad.topics", {"topics": None}),
        ("advertiser_id", {"advertiser_id": None}),
        ("features.format", {"features": None}),
    ],
)
def test_a_dropped_field_is_as_if_it_had_never_been_sent(name, without):
    crosses = (f"{name} * context.device",)
    dropped = coordinates(settings_for(drop=(name,), crosses=crosses), **PARTS)
    assert dropped == coordinates(USUAL, **PARTS | without) != coordinates(USUAL, **PARTS)


@pytest.mark.parametrize(("name", "values"), [("user_id", "uv"), ("ad_id", "ab"), ("position", (1, 5))])
def test_a_dropped_id_or_position_makes_no_difference(name, values):
    settings = settings_for(drop=(name,), crosses=(f"{name} * context.device",))
    first, second = (coordinates(settings, **PARTS | {name: value}) for value in values)
    assert first == second
    assert not [found for found in first if key_of(name) in found[1:3]]


def test_a_cross_has_a_coordinate_for_each_pair_of_values():
    settings = settings_for(crosses=("user.interests * ad.text", "position*user.country"))
    crossed = of_kind(coordinates(settings, **PARTS), NAMED_CROSS)
    assert sorted(x for *_, x in crossed) == [0.5] * 4 + [1.0]
    moved = of_kind(coordinates(settings, **PARTS, position=7), NAMED_CROSS)
    assert len(set(crossed)) == 5
    assert len(set(crossed) - set(moved)) == 1


def test_a_crossed_integer_counts_both_as_a_code_and_by_its_size():
    settings = settings_for(crosses=("user.zip * position",))
    first, second = (set(of_kind(coordinates(settings, {"zip": code}), NAMED_CROSS)) for code in (90210, 90211))
    assert len(first & second) == len(first - second) == 1


def test_the_largest_bags_under_the_most_crosses_stay_within_bounds():
    size = MAX_VALUES_PER_AD // (MAX_CROSSES + 2)
    user = {f"bag{number}": list(range(size)) for number in range(MAX_CROSSES + 1)}
    settings = settings_for(crosses=tuple(f"user.bag0 * user.bag{number + 1}" for number in range(MAX_CROSSES)))
    assert len(of_kind(coordinates(settings, user), NAMED_CROSS)) == MAX_NAMED_COORDINATES


def test_a_cross_learns_what_neither_field_says_alone():
    def draw(random):
        device, format_ = random.integers(2, size=2).tolist()
        return {}, {"device": "ab"[device]}, {"features": {"format": "xy"[format_]}}, 0.3 if device == format_ else 0.03

    alone = settings_for(drop=("context:position",), method="pointwise", learning_rate=0.05)
    crossed = settings_for(method="pointwise", learning_rate=0.05, crosses=("context.device * features.format",))
    with history_of(USUAL, log_of(draw, 3000)) as history:
        assert nrig(history, crossed) > 0.08
        assert nrig(history, alone) < 0.01


def shared(settings, first, second):
    """How many coordinates two values of a field have in common, beyond those of an ad without it."""
    ads = (coordinates(settings, {"n": value}, topics="t") for value in (first, second, None))
    ours, theirs, neither = ({index for *_, index, _ in found} for found in ads)
    return len(ours & theirs - neither), ours == theirs


@pytest.mark.parametrize("pair", [(90210, 90211), (10**12, 10**12 + 1), (1.5, 1.5001)])
def test_neighbouring_ids_have_nothing_in_common(pair):
    assert shared(USUAL, *pair)[0] > 0
    assert shared(settings_for(ids=("user.n",)), *pair) == (0, False)


@pytest.mark.parametrize("pair", [(90210, 90211), (10**12, 10**12 + 1)])
def test_an_integer_that_is_an_amount_is_no_code(pair):
    assert not shared(USUAL, *pair)[1]
    assert shared(settings_for(numbers=("user.n",)), *pair)[1]


def test_an_interval_runs_from_its_cut_up_to_the_next():
    settings = settings_for(cuts={"user.n": (100, 0.1)})
    for low, high in (-1e30, 0.09), (0.1, 99), (100, 10**15):
        assert shared(settings, low, high)[1]
    for below, at in (0.09, 0.1), (99, 100), ("unknown", 100):
        assert shared(settings, below, at) == (0, False)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"drop": ("usr.age",)}, "drop: 'usr.age' is not a field. Did you mean 'user.age'?"),
        ({"drop": ("user:histroy",)}, "drop: 'user:histroy' is not a group of features. Did you mean 'user:history'?"),
        ({"crosses": ("user.age x ad.text",)}, "crosses: 'user.age x ad.text' is not two fields and a star"),
        ({"crosses": ("text * ad.text",)}, "crosses: 'ad.text' is crossed with itself."),
        ({"crosses": tuple(f"text * user.{n}" for n in range(65))}, "crosses: there are 65, and the limit is 64."),
        ({"ids": ("user.n",), "numbers": ("user.n",)}, "numbers: 'user.n' is also under ids."),
        ({"numbers": ("ad_id",)}, "numbers: 'ad_id' is never read as an amount."),
        ({"cuts": {"user.n": (1, float("nan"))}}, "cuts: those of 'user.n' must be finite"),
        ({"cuts": {"user.n": ()}}, "cuts: 'user.n' has 0."),
        ({"cuts": {"features.n": (1,), "ad.features.n": (2,)}}, "cuts: 'ad.features.n' is there twice"),
        ({"ids": tuple(f"user.{n:0100}" for n in range(400))}, "ids: the feature settings take over 32 KiB."),
    ],
)
def test_a_bad_setting_is_named_with_its_cause(model, message):
    with pytest.raises(PctrError) as raised:
        FeatureSettings.of(settings_for(**model), "default")
    assert str(raised.value).startswith(f"models.default.{message}")


@pytest.mark.parametrize(
    "bad", [{"drop": ["nowhere"]}, {"crosses": [["text", "text"]]}, {"cuts": [["user.n", [2, 1]]]}, {"vectors": "x"}]
)
def test_a_version_with_bad_settings_is_refused(bad):
    manifest = msgspec.to_builtins(specimens.versions()[0].manifest)
    manifest["features"] |= bad
    with pytest.raises(FormatError, match="damaged"):
        Manifest.decode(json.dumps(manifest).encode())


def test_a_restarted_trainer_goes_on_from_the_old_weights_under_new_settings():
    def loaded_from(*versions):
        loaded = LoadedModel(versions[0].manifest.spec)
        for version in (Version.unpack(version.pack()) for version in versions):
            loaded.apply(version, loaded.verify(version))
        return loaded

    def score(loaded, **user):
        body = json.dumps({"user_id": "u1", "user": user, "ads": [{"ad_id": "a1", "topics": "tea"}]})
        return score_one({"default": loaded}, body.encode())["ads"][0]["pctr"]

    before = loaded_from(*specimens.versions())
    changed = settings_for(bits=10, drop=("user.age",), crosses=("position * topics",), cuts={"user.n": (1,)})
    trainer = Trainer(changed, "default", loaded_from(*specimens.versions()))
    assert trainer.snapshot_is_due
    snapshot = trainer.publish(0)
    assert (snapshot.manifest.parent, snapshot.manifest.checksum) == (2, before.manifest.checksum)
    trainer.step(specimens.instance_batch().instances)
    after = loaded_from(snapshot, trainer.publish(None))
    assert after.manifest.features == FeatureSettings.of(changed, "default")
    assert score(before, age=3) != score(before)
    assert score(after, age=3) == score(after) != score(specimens.prior())


def test_a_version_uses_only_the_families_that_it_knew():
    spec = ModelSpec.of(USUAL, "default")
    older = spec._replace(features=msgspec.structs.replace(spec.features, kinds=CROSS))
    (parsed,) = parse(RawRecords.of([specimens.STORY[0][1]]), REQUESTS, NOW_MS, to_score=True)
    now, then = ({kind for kind, *_ in Learner(each).contributions(parsed.events.heap, 0)[1]} for each in (spec, older))
    assert then == {kind for kind in now if kind < CROSS} != now


def test_a_version_with_families_from_a_later_release_is_refused():
    manifest = msgspec.to_builtins(specimens.versions()[0].manifest)
    manifest["features"]["kinds"] = len(KINDS) + 1
    with pytest.raises(FormatError, match="features that this release lacks"):
        Manifest.decode(json.dumps(manifest).encode())
