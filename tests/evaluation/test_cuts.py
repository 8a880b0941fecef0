import orjson
import pytest

from pipeline.evaluation.names import Names
from pipeline.evaluation.tuning.cuts import fit_cuts
from pipeline.types.raw_records import RawRecords
from tests.features.worlds import log_of, nrig, settings_for
from tests.support.driver import by_stream, history_of


def a_narrow_band(random):
    """The band lies inside one log-scale bucket."""
    price = round(random.uniform(1030, 1130), 2)
    user = {"noise": random.random(), "tier": int(random.integers(3))} if random.random() < 0.8 else {}
    return user, {}, {"features": {"price": price}}, 0.4 if 1060 <= price < 1085 else 0.05


def cuts_of(log):
    names = Names()
    names.see(RawRecords.of([orjson.dumps(request) for request in by_stream(log)[0]]))
    with history_of(settings_for(), log) as history:
        return fit_cuts(history, names)


@pytest.fixture(scope="module")
def cuts():
    return cuts_of(log_of(a_narrow_band))


def test_cuts_fall_where_the_click_rate_changes_and_only_in_fields_that_matter(cuts):
    assert list(cuts) == ["ad.features.price"]
    for edge in 1060, 1085:
        assert min(abs(cut - edge) for cut in cuts["ad.features.price"]) < 1


def test_the_same_history_gives_the_same_cuts(cuts):
    assert cuts_of(log_of(a_narrow_band)) == cuts


def test_cuts_help_on_a_log_that_they_were_not_fitted_on(cuts):
    with history_of(settings_for(), log_of(a_narrow_band, seed=1)) as history:
        assert nrig(history, settings_for(cuts=cuts)) > nrig(history, settings_for()) + 0.05


@pytest.mark.parametrize("chance", [0, 1])
def test_a_log_with_one_label_gives_no_cuts(chance):
    assert cuts_of(log_of(lambda random: ({"age": random.random()}, {}, {}, chance), 100)) == {}
