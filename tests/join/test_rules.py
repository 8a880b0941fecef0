import math

import pytest

from pipeline.times import HOUR_MS
from tests.support.timeline import negative, positive, pseudo_pair, session_pair

A, B, C = ("r1", "a"), ("r2", "b"), ("r3", "c")
WINDOW_MS = 8 * HOUR_MS


def test_a_request_may_come_as_one_record_for_each_ad(timeline):
    timeline.shown("r1", "a", at="0s").shown("r1", "b", at="1s").click("r1", "a", at="5s")
    assert timeline.pairs() == [session_pair("r1", "a", "b", at="5s")]
    assert timeline.counts("requests") == {"used": 2}


def test_the_earliest_copy_of_an_ad_gives_its_request_time(timeline):
    timeline.request("r1", ["a"], at="9s").request("r1", ["a"], at="4s").impression(*A, at="0s")
    assert timeline.instances() == [negative(*A, at="4s")]
    assert timeline.counts("requests") == {"used": 1, "duplicate": 1}


def test_a_request_is_a_duplicate_only_if_it_has_ads_and_none_is_new(timeline):
    timeline.request("r1", ["a", "a"], at="0s").request("r1", ["a", "b"], at="1s").request("r1", ["b", "a"], at="2s")
    timeline.request("r1", [], at="3s").request("r1", [], at="3s")
    assert timeline.counts("requests") == {"used": 4, "duplicate": 1}


def test_a_copy_starts_afresh_only_past_the_label_window_of_the_one_that_counted(timeline):
    for at in "0s", "8h", "8h1ms":
        timeline.shown(*A, at=at)
    assert timeline.instances() == [negative(*A, at="0s"), negative(*A, at="8h1ms")]
    assert timeline.counts("requests") == timeline.counts("impressions") == {"used": 2, "duplicate": 1}


def test_a_callback_goes_to_the_earliest_copy_that_it_matches(timeline):
    timeline.request("r1", ["a"], at="0s").request("r1", ["a"], at="9h").impression(*A, at="8h")
    assert timeline.instances() == [negative(*A, at="8h")]


def test_all_three_ids_must_agree(timeline):
    timeline.request("r1", ["a"], at="0s")
    timeline.impression("r1", "b", at="1s").impression("r2", "a", at="1s").impression(*A, at="1s", user="u2")
    assert timeline.counts("impressions") == {"unmatched": 3}


def test_an_integer_id_matches_its_text(timeline):
    timeline.request(7, [8], at="0s", user=9).impression("7", "8", at="1s", user="9")
    assert timeline.instances() == [negative("7", "8", at="1s", user="9")]


@pytest.mark.parametrize(
    ("at", "count"), [("8h", "used"), ("-8h", "used"), ("8h1ms", "unmatched"), ("-8h1ms", "unmatched")]
)
def test_a_callback_matches_up_to_the_edge_of_the_label_window_on_either_side(timeline, at, count):
    timeline.request("r1", ["a"], at="0s").impression(*A, at=at)
    assert timeline.counts("impressions") == {count: 1}
    timeline.shown(*B, at="0s").click(*B, at=at)
    assert timeline.counts("engagements") == {count: 1}


def test_the_earliest_impression_and_the_earliest_positive_engagement_count(timeline):
    timeline.request("r1", ["a"], at="0s").impression(*A, at="3s").impression(*A, at="2s")
    timeline.click(*A, at="9s").click(*A, at="7s", kind="Retweet").click(*A, at="5s", kind="dismiss")
    assert timeline.instances() == [negative(*A, at="2s"), positive(*A, at="7s")]
    assert timeline.counts("impressions") == {"used": 1, "duplicate": 1}
    assert timeline.counts("engagements") == {"used": 1, "duplicate": 1, "ignored": 1}


def test_a_click_that_outruns_its_impression_still_counts(timeline):
    timeline.click(*A, at="9s").request("r1", ["a"], at="0s").impression(*A, at="2s")
    assert timeline.instances() == [negative(*A, at="2s"), positive(*A, at="9s")]


def test_a_click_before_its_impression_before_its_request_counts_at_the_request(timeline):
    timeline.click(*A, at="1s").impression(*A, at="2s").request("r1", ["a"], at="3s")
    assert timeline.instances() == [negative(*A, at="3s"), positive(*A, at="3s")]


def test_an_ad_that_is_never_shown_gives_nothing_and_its_clicks_are_unmatched(timeline):
    timeline.request("r1", ["a"], at="0s").click(*A, at="1s").click(*A, at="2s")
    assert timeline.instances() == []
    assert timeline.counts("engagements") == {"unmatched": 2}


def test_a_pair_forms_at_the_later_of_the_click_and_the_other_impression(timeline):
    timeline.request("r1", ["a", "b", "c", "d"], at="0s").impression(*A, at="1s").click(*A, at="5s")
    timeline.impression("r1", "b", at="2s").impression("r1", "c", at="8s")
    assert timeline.pairs() == [session_pair("r1", "a", "b", at="5s"), session_pair("r1", "a", "c", at="8s")]


@pytest.mark.parametrize(("at", "pairs"), [("5s", []), ("5s1ms", [pseudo_pair(A, B, at="5s")])])
def test_an_ad_is_skipped_only_if_it_is_not_clicked_by_then(timeline, at, pairs):
    timeline.shown(*A, at="0s").shown(*B, at="1s").click(*A, at="5s").click(*B, at=at)
    assert timeline.pairs() == pairs


def test_an_ad_that_is_shown_and_clicked_at_once_is_never_the_skipped_one(timeline):
    timeline.shown(*A, at="0s").click(*A, at="1s").shown(*B, at="5s").click(*B, at="4s")
    assert timeline.pairs() == []


def test_ads_of_two_users_never_pair(timeline):
    timeline.shown(*A, at="0s").shown("r1", "b", at="0s", user="u2").click(*A, at="5s")
    assert timeline.pairs() == []


def test_on_click_pairs_only_with_ads_shown_by_the_click(timeline):
    timeline.set(pairing="on_click").shown(*A, at="0s").click(*A, at="5s")
    timeline.shown(*B, at="5s").shown(*C, at="5s1ms").shown("r1", "d", at="5s1ms")
    assert timeline.pairs() == [pseudo_pair(A, B, at="5s")]


@pytest.mark.parametrize("last", ["click", "impression"])
@pytest.mark.parametrize(("at", "pairs"), [("15m", 1), ("15m1ms", 0)])
def test_a_session_pair_forms_up_to_the_edge_of_the_window_from_the_earlier_request(timeline, last, at, pairs):
    timeline.shown(*A, at="0s").request("r1", ["b"], at="1m")
    timeline.click(*A, at=at if last == "click" else "2m").impression("r1", "b", at="2m" if last == "click" else at)
    assert timeline.pairs() == [session_pair("r1", "a", "b", at=at)] * pairs


@pytest.mark.parametrize(("first", "second"), [(A, B), (B, A)])
@pytest.mark.parametrize("last", ["click", "impression"])
@pytest.mark.parametrize(("at", "pairs"), [(WINDOW_MS - 1, 1), (WINDOW_MS, 0)])
def test_a_pseudo_pair_forms_only_short_of_the_edge_of_the_window(timeline, first, second, last, at, pairs):
    timeline.request(first[0], [first[1]], at="0s").request(second[0], [second[1]], at="1m").impression(*A, at="1m")
    timeline.click(*A, at=at if last == "click" else "2m").impression(*B, at="2m" if last == "click" else at)
    assert timeline.pairs() == [pseudo_pair(A, B, at=at)] * pairs


@pytest.mark.parametrize(("gap", "weight"), [("0s", 1), ("2h", 1), ("4h", math.log(2)), ("7h", math.log(8 / 7))])
def test_a_pseudo_pair_weighs_less_the_further_apart_its_requests_are(timeline, gap, weight):
    timeline.shown(*B, at="0s").shown(*A, at=gap).click(*A, at="7h30m")
    assert timeline.pairs() == [pseudo_pair(A, B, at="7h30m", weight=weight)]


def test_a_click_pairs_with_the_latest_requests_up_to_the_cap_which_spares_session_pairs(timeline):
    timeline.set(max_pseudo_pairs=2).request("r0", ["old"], at="0s").impression("r0", "old", at="8s")
    timeline.shown(*B, at="1s").shown(*C, at="2s").shown(*A, at="3s").shown("r1", "d", at="3s").click(*A, at="9s")
    assert timeline.pairs() == [
        pseudo_pair(A, B, at="9s"),
        pseudo_pair(A, C, at="9s"),
        session_pair("r1", "a", "d", at="9s"),
    ]


def test_an_impression_has_a_cap_of_its_own(timeline):
    timeline.set(max_pseudo_pairs=1).shown(*A, at="0s").shown(*B, at="1s").click(*A, at="2s").click(*B, at="2s")
    timeline.shown(*C, at="3s").shown("r4", "d", at="4s")
    assert timeline.pairs() == [pseudo_pair(B, C, at="3s"), pseudo_pair(B, ("r4", "d"), at="4s")]


def test_ads_shown_at_the_instant_of_a_click_fall_under_the_clicks_cap(timeline):
    timeline.set(max_pseudo_pairs=1).shown(*A, at="0s").request("r2", ["b"], at="1s").request("r3", ["c"], at="2s")
    timeline.impression(*B, at="5s").impression(*C, at="5s").click(*A, at="5s")
    assert timeline.pairs() == [pseudo_pair(A, C, at="5s")]


def test_at_one_instant_labels_0_come_first_then_labels_1_then_pairs(timeline):
    timeline.click(*A, at="0s").shown(*A, at="0s").shown(*B, at="0s").shown("r1", "d", at="0s")
    kinds = [instance.kind for instance in timeline.instances()]
    assert kinds == ["negative", "negative", "negative", "positive", "session_pair", "pseudo_pair"]
