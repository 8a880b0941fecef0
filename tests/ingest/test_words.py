import unicodedata

import pytest

from pipeline.types.base_features import VALUE_MASK
from tests.ingest.parsing import features


def words(text):
    return sorted(word & VALUE_MASK for word in features({"text": text}))


def whole(labels):
    """Keywords are hashed whole, so they say what each word should be."""
    return sorted(word & VALUE_MASK for word in features({"keywords": labels}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Gravel tyres, 2 for 1: TYRES!", "gravel tyres 2 for 1"),
        ("«Élan» — Größe", "élan größe"),
        ("Привет, МИР", "привет мир"),
        ("ΟΔΟΣ οδος", "οδος"),
        ("Tiếng VIỆT", "tiếng việt"),
        ("مرحبا، بالعالم", "مرحبا بالعالم"),
        ("שלום עולם", "שלום עולם"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("안녕 세상", "안녕 세상"),
        ("東京都。大阪", "東 京 都 東京 京都 大 阪 大阪"),
        ("新iPhone発売", "新 iphone 発 売 発売"),
        ("ไทย", "ไ ท ย ไท ทย"),
        ("ＳＡＬＥ！５０", "sale 50"),
        ("ride🚲now", "ride 🚲 now"),
        ("⭐sale⭐ ₹500 \u2066@shop\u2069 \ufeffnow", "sale 500 shop now"),
        (" \n\0 ...", ""),
    ],
)
def test_a_text_gives_each_of_its_words_once_whatever_the_script_and_the_case(text, expected):
    assert words(text) == whole(expected.split())


@pytest.mark.parametrize("word", ["Café", "VIỆT", "ᾆσμα", "Йога", "آب", "안녕하세요"])
def test_an_accent_may_be_part_of_its_letter_or_follow_it(word):
    composed, decomposed = (unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
    assert composed != decomposed
    assert words(composed) == words(decomposed) == whole(composed) == whole(decomposed)


def test_words_that_differ_by_an_accent_or_a_letter_stay_apart():
    assert len(words("cafe café cafes сафе")) == 4


def test_no_word_runs_from_one_text_into_the_next():
    assert words(["ab", "cd", "東", "京"]) == whole(["ab", "cd", "東", "京"])
