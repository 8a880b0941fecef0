"""What the free-form parts of a request give."""

import numpy as np
import pytest

from pipeline.types.base_features import CATEGORY, INTEGER, REAL, VALUE_MASK, field_of, type_of
from tests.ingest.parsing import Raw, features


def of(value):
    return features(user={"x": value})


def as_real(word):
    return np.uint32(word & VALUE_MASK).view(np.float32)


@pytest.mark.parametrize(
    ("value", "types"),
    [
        ("NZ", [CATEGORY]),
        ("", [CATEGORY]),
        ("3", [CATEGORY]),
        (True, [CATEGORY]),
        (False, [CATEGORY]),
        (0.5, [REAL]),
        (3, [INTEGER]),
        (-999_999_999, [INTEGER]),
        (1_000_000_000, [CATEGORY, REAL]),
    ],
)
def test_text_and_booleans_are_categories_and_numbers_are_not(value, types):
    assert [type_of(word) for word in of(value)] == types


@pytest.mark.parametrize("value", [0.1, -2.5e-7, 123456.789, 3e38, 1e-40])
def test_a_real_keeps_its_value(value):
    assert as_real(of(value)[-1]) == np.float32(value)


def test_a_real_beyond_32_bits_stays_finite():
    assert as_real(of(-1e300)[-1]) == np.finfo(np.float32).min


def test_different_values_are_different_features():
    values = ["a", "A", "true", True, False, 0, 1, -1, 1.5, 10**30, 10**30 + 1, -(10**30), 10**31]
    assert len({of(value)[0] for value in values}) == len(values)


@pytest.mark.parametrize(
    "spellings",
    [
        ["3", "3.0", "30e-1", "0.03E+2", "3." + "0" * 400],
        ["0", "-0", "0.0", "-0e99999999999"],
        ["0.5", "5e-1", "0.500", "0." + "0" * 400 + "5e400"],
        ["12345678901234567890", "1.234567890123456789e19", "12345678901234567890.0"],
    ],
)
def test_every_spelling_of_a_number_is_one_value(spellings):
    assert len({tuple(of(Raw(spelling))) for spelling in spellings}) == 1


@pytest.mark.parametrize("nothing", [None, [], {}, [None], {"y": None}])
def test_null_is_absent(nothing):
    assert of(nothing) == []


def test_a_whole_section_may_be_null():
    assert features(dict.fromkeys(["features", "text", "topics", "advertiser_id"]), user=None, context=None) == []


def test_a_list_is_a_bag_in_which_repeats_count_and_order_does_not():
    assert of(["b", 1, ["a"], "b"]) == sorted(of("a") + of("b") + of("b") + of(1))


def test_a_nested_object_is_flattened_with_dots():
    nested = {"geo": {"city": {"name": "Nelson"}, "visits": [{"n": 1}, {"n": 2}]}}
    assert features(user=nested) == features(user={"geo.city.name": "Nelson", "geo.visits.n": [1, 2]})
    assert len(features(user=nested)) == 3


def test_one_name_is_a_different_field_in_the_user_the_context_and_the_ad():
    found = features({"features": {"x": 1}}, user={"x": 1}, context={"x": 1})
    assert len(set(map(field_of, found))) == 3


def test_a_long_bag_is_put_in_order():
    values = np.random.default_rng(0).permutation(16_000).tolist()
    assert [word & VALUE_MASK for word in of(values)] == list(range(16_000))


def test_a_word_has_one_value_in_all_five_fields_that_feed_the_similarities():
    ad = {"text": "CAFÉ!", "topics": ["Café"], "keywords": "café"}
    found = features(ad, user={"interests": ["cafÉ"]}, context={"posts": [{"body": "(café)"}]})
    assert (len(set(map(field_of, found))), len({word & VALUE_MASK for word in found})) == (5, 1)
