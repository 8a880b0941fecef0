import json
import unicodedata

import numpy as np
import pytest

from pipeline.errors import FormatError
from pipeline.evaluation.explanation import Subject
from pipeline.features.families import CONTEXT_MATCH, POSTS_VECTORS, PROFILE_VECTORS
from pipeline.features.word_vectors import NO_VECTORS
from pipeline.model.learner import Learner, ModelSpec
from pipeline.scoring.scores import score_one
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from tests.features.worlds import coordinates, log_of, nrig, of_kind, settings_for, with_vectors
from tests.support import specimens
from tests.support.driver import history_of


def values_by_feature(settings, user, context, **ad):
    body = json.dumps({"user_id": "u", "user": user, "context": context, "ads": [{"ad_id": "a"} | ad]})
    explanation = Subject(body.encode(), None).explain(Learner(ModelSpec.of(settings, "default")))
    return {part.feature: part.value for part in explanation.contributions}


SCRIPTS = {
    "Latin": ("vélo", "Un VÉLO neuf", "J'aime mon " + unicodedata.normalize("NFD", "vélo"), "Du thé"),
    "Cyrillic": ("велосипед", "Новый ВЕЛОСИПЕД!", "Мой велосипед сломан", "Зелёный чай"),
    "Greek": ("δρόμος", "Ο ΔΡΌΜΟΣ", "μακρύς δρόμος", "πράσινο τσάι"),
    "Arabic": ("دراجة", "دراجة، جديدة", "عندي دراجة", "شاي أخضر"),
    "Hebrew": ("אופניים", "אופניים חדשים", "יש לי אופניים", "תה ירוק"),
    "Devanagari": ("साइकिल", "नई साइकिल।", "मेरी साइकिल", "हरी चाय"),
    "Hangul": ("자전거", "새 자전거", unicodedata.normalize("NFD", "내 자전거"), "녹차"),
    "Chinese": ("单车", "全新单车上市", "我的单车坏了", "绿茶"),
    "Japanese": ("紅茶", "新しい紅茶です", "朝の紅茶が好き", "自転車"),
    "Thai": ("ชา", "ชาเขียว", "ดื่มชา", "รถ"),
}
"""A word, an ad and a post that hold it, and a post that does not."""


@pytest.mark.parametrize("script", SCRIPTS)
def test_text_in_any_script_is_matched_by_its_words_and_by_their_vectors(script):
    word, text, post, other = SCRIPTS[script]
    settings = with_vectors({word: [1, 0], "synonym": [1, 0]})
    alike = values_by_feature(settings, {"interests": ["Synonym", word]}, {"posts": [post]}, text=text)
    unlike = values_by_feature(settings, {}, {"posts": [other]}, text=text)
    for field in "user.interests", "context.posts":
        assert word.casefold() in alike[f"overlap of {field} and ad.text"].casefold().split(", ")
        assert alike[f"cosine similarity of {field} and ad.text"] == "cosine 1.00"
    assert unlike["overlap of context.posts and ad.text"] == "nothing shared"
    assert "cosine similarity of context.posts and ad.text" not in unlike


@pytest.mark.parametrize("alphabet", ["абвгдежзиклмнопрстуфхцчшщэюя", "山川田人口車門馬魚鳥雨雪花竹米茶酒肉石金"])
def test_a_model_learns_from_shared_words_in_other_scripts(alphabet):
    def draw(random):
        post, text = ("".join(random.choice(list(alphabet), 3)) for _ in range(2))
        shares = random.random() < 0.5
        return {}, {"posts": [post]}, {"text": post if shares else text}, 0.3 if shares else 0.03

    with history_of(settings_for(), log_of(draw, 2000)) as history:
        assert nrig(history, settings_for()) > 0.08 > 0.02 > nrig(history, settings_for(drop=("context:similarity",)))


def test_the_cosine_is_that_of_the_summed_vectors():
    vectors = dict(zip("abcdef", np.random.default_rng(0).normal(size=(6, 300)) + 0.5, strict=True))
    found = values_by_feature(with_vectors(vectors), {}, {"posts": ["a b", "c unknown"]}, text="C, d, e")
    posts, text = (sum(vectors[word] for word in words) for words in ("abc", "cde"))
    cosine = float(found["cosine similarity of context.posts and ad.text"].split()[1])
    assert cosine == pytest.approx(posts @ text / np.linalg.norm(posts) / np.linalg.norm(text), abs=0.01)


def test_a_phrase_stands_for_an_interest_of_several_words_and_vectors_are_off_until_named():
    parts = {"user": {"interests": ["new york"]}, "context": {"posts": ["bagels"]}, "text": "Bagels"}
    for kind in PROFILE_VECTORS, POSTS_VECTORS:
        assert of_kind(coordinates(with_vectors({"New_York": [1, 1], "bagels": [1, 0]}), **parts), kind)
        assert not of_kind(coordinates(settings_for(), **parts), kind)


@pytest.mark.parametrize("side", ["posts", "interests"])
def test_vectors_help_where_words_differ_but_meanings_agree(side):
    random = np.random.default_rng(0)
    meanings = random.normal(size=(4, 32))
    vectors = {f"{who}{n}": meanings[n % 4] + 0.5 * random.normal(size=32) for who in "ua" for n in range(400)}

    def draw(random):
        ours, theirs = random.integers(400, size=2)
        said = {side: [f"u{ours}"]}
        user, context = ({}, said) if side == "posts" else (said, {})
        return user, context, {"text": f"a{theirs}"}, 0.35 if (ours - theirs) % 4 == 0 else 0.03

    with history_of(settings_for(), log_of(draw, 3000)) as history:
        assert nrig(history, settings_for()) < 0.01
        assert nrig(history, with_vectors(vectors)) > 0.15


def test_a_scorer_gets_the_vectors_from_the_snapshot_and_refuses_any_others():
    settings = with_vectors({"tea": [1, 0], "chai": [1, 0.1], "bike": [0, 1]})

    def draw(random):
        post = random.choice(["tea", "bike"]).item()
        return {}, {"posts": [post]}, {"text": "chai"}, 0.5 if post == "tea" else 0.02

    trainer = Trainer(settings, "default", LoadedModel(ModelSpec.for_prior(settings, "default")))
    snapshot = trainer.publish(0)
    with history_of(settings, log_of(draw, 500)) as history:
        for instances in history.batches():
            trainer.step(instances)
    delta = trainer.publish(None)
    assert delta.vectors == NO_VECTORS
    loaded = LoadedModel(snapshot.manifest.spec)
    for version in Version.unpack(snapshot.pack()), Version.unpack(delta.pack()):
        loaded.apply(version, loaded.verify(version))

    def score(post):
        body = json.dumps({"user_id": "u", "context": {"posts": [post]}, "ads": [{"ad_id": "a", "text": "chai"}]})
        return score_one({"default": loaded}, body.encode())["ads"][0]["pctr"]

    assert score("tea") > 3 * score("bike")
    others = with_vectors({"tea": [0, 1]}).models["default"].word_vectors.vectors
    for version in snapshot._replace(vectors=others), snapshot._replace(vectors=NO_VECTORS):
        with pytest.raises(FormatError, match="damaged"):
            Version.unpack(version.pack())
    with pytest.raises(FormatError, match="damaged"):
        Version.unpack(specimens.versions()[0]._replace(vectors=others).pack())


@pytest.mark.parametrize("size", [1, 7, 8, 9, 32, 33, 41, 300])
def test_shared_words_are_counted_wherever_they_fall_in_a_long_post(size):
    words, random = [f"w{number}" for number in range(size)], np.random.default_rng(size)
    for count in range(min(size, 6) + 1):
        for _ in range(5):
            text = " ".join([*random.choice(words, count, replace=False), "other", "words"])
            found = coordinates(settings_for(), {}, {"posts": [" ".join(words)]}, text=text)
            amounts = [x for *_, x in of_kind(found, CONTEXT_MATCH)]
            assert amounts == pytest.approx([(count / 6) ** 0.5] * (count > 0))
