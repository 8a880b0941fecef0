from pathlib import Path

import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare

from pipeline.config.arms import BINS, ArmSplit, AuctionTerms, bin_of
from pipeline.config.loading import dump_settings, load_settings, restore_settings
from pipeline.config.settings import Arm, Settings
from pipeline.config.writing import as_toml
from pipeline.errors import PctrError

TWO_ARMS = """
[auction]
reserve_price = 0.5
pctr_floor = 0.1
[models.pointwise]
[arms.random-pointwise]
bins = "0-9, 100-109,150"
model = "pointwise"
random-share = 0.2
pctr_floor = 0
[arms.b]
bins = "10-59"
reserve_price = 0
"""


@pytest.fixture
def load(tmp_path):
    def load(toml="", flags=None, **variables):
        Path(tmp_path / "pctr.toml").write_text(toml)
        return load_settings(tmp_path / "pctr.toml", flags, variables)

    return load


def test_a_users_bin_is_the_documented_hash():
    # printf experiment:u1 | sha256sum
    assert bin_of("experiment", "u1") == 0xF5BAA737 % 200


def test_bins_are_even_and_a_new_name_deals_users_out_afresh():
    first, second = (np.array([bin_of(name, str(user)) for user in range(20_000)]) for name in ("a", "b"))
    assert chisquare(np.bincount(first, minlength=BINS)).pvalue > 0.001
    assert chi2_contingency(np.histogram2d(first, second, 10)[0]).pvalue > 0.001


def test_an_arm_has_its_bins_and_overrides_the_auctions_terms_even_with_zero(load):
    split = ArmSplit(load(TWO_ARMS))
    assert [split.share_of(arm) for arm in ("random-pointwise", "b", None)] == [0.105, 0.25, 0.645]
    assert {split.terms_of(str(user)) for user in range(100)} == {
        AuctionTerms("random-pointwise", "pointwise", 0.5, 0, 0.2),
        AuctionTerms("b", "default", 0, 0.1, 0),
        AuctionTerms(None, "default", 0.5, 0.1, 0),
    }


def test_variables_and_flags_change_arms_and_bring_new_ones(load):
    arms = load(
        TWO_ARMS, {"arms.c-1.bins": "199"}, PCTR_ARMS_RANDOM_POINTWISE_BINS="0", PCTR_ARMS_NEW_ONE_BINS="1-2"
    ).arms
    assert {name: arm.bins for name, arm in arms.items()} == {
        "random-pointwise": "0",
        "b": "10-59",
        "c-1": "199",
        "new_one": "1-2",
    }
    assert arms["new_one"] == Arm(bins="1-2")
    assert load("[arms]") == Settings()


def test_arms_survive_being_written_out_and_handed_to_a_child(load):
    settings = load(TWO_ARMS)
    assert load(as_toml(settings)) == restore_settings(dump_settings(settings)) == settings


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"arms.b.bins": "9-20"}, "arms.b.bins: bin 9 is also in arms.random-pointwise"),
        ({"arms.b.bins": "190-200"}, '"190-200" is not a range of bins'),
        ({"arms.b.bins": "20-10"}, '"20-10" is not a range of bins'),
        ({"arms.b.bins": "50%"}, '"50%" is not a range of bins'),
        ({"arms.c.model": "default"}, "arms.c has no bins"),
        ({"arms.b.model": "combined"}, r'no model "combined". Add \[models.combined\]'),
        ({"experiment.baseline": "a"}, 'no arm "a". Use one of: random-pointwise, b'),
        ({"arms.B.bins": "70"}, '"B" cannot name an arm'),
        ({"arms.b.bin": "70"}, "Did you mean arms.b.bins"),
        ({"arms.b.random_share": "20"}, "arms.b.random_share: Expected `float` <= 1"),
    ],
)
def test_a_mistake_in_the_arms_is_refused_when_the_config_is_read(load, flags, message):
    with pytest.raises(PctrError, match=message):
        load(TWO_ARMS, flags)
