"""Which versions' weights are kept."""

from msgspec.structs import replace

from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS
from pipeline.training.retention import VersionRetention
from pipeline.training.versions import Address, Chain
from tests.support import specimens

MANIFEST = specimens.versions()[0].manifest


class Publisher:
    """A version every `pause_ms`, of two pieces, and a snapshot at least every seventh."""

    def __init__(self):
        self.retention, self.now_ms, self.version, self.good = VersionRetention(), 1000 * DAY_MS, 0, None
        self.pieces, self.published = {}, {}

    def run(self, duration_ms, pause_ms=5 * MINUTE_MS, *, held=False):
        for _ in range(duration_ms // pause_ms):
            self.now_ms, self.version = self.now_ms + pause_ms, self.version + 1
            if self.retention.is_new_hour(self.now_ms) or self.version % 7 == 0:
                self.chain = Chain(self.version, self.retention.next_piece)
            manifest = replace(MANIFEST, version=self.version, weights=self.chain, published_ms=self.now_ms)
            self.pieces |= dict.fromkeys([self.retention.next_piece, self.retention.next_piece + 1], self.version)
            for numbers in self.retention.add(manifest, 2, [self.good], 0):
                for number in numbers:
                    del self.pieces[number]
            self.published[self.version] = manifest
            self.good = self.good if held else manifest.address
        return self

    def kept(self):
        """Also checks that the version retention offers just those whose every piece is there."""
        offered = [version for version in self.published if self.retention.find(version)]
        assert sorted(self.pieces.values()) == sorted(2 * offered)
        assert offered == [version for _, run in self.retention.runs() for version in run]
        for version in offered:
            address = self.retention.find(version)
            assert address == Address(version, self.published[version].weights)
            assert set(range(address.weights.snapshot, version)) <= set(offered)
        return offered

    def ages_ms(self):
        return [self.now_ms - self.published[version].published_ms for version in self.kept()]


def test_every_version_of_the_last_hour_is_kept_and_one_an_hour_for_a_week():
    ages = Publisher().run(9 * DAY_MS).ages_ms()
    assert set(range(0, HOUR_MS + 1, 5 * MINUTE_MS)) <= set(ages)
    assert [age // HOUR_MS for age in ages if age >= 2 * HOUR_MS] == list(range(7 * 24, 1, -1))


def test_the_last_version_before_a_quiet_month_outlives_it():
    publisher = Publisher().run(HOUR_MS)
    last = publisher.version
    assert last in publisher.run(30 * DAY_MS, 30 * DAY_MS).kept()
    assert last not in publisher.run(2 * HOUR_MS).kept()


def test_the_last_good_version_outlives_any_hold_and_the_held_ones_do_not_pile_up():
    publisher = Publisher().run(90 * MINUTE_MS)
    good = publisher.version
    kept = publisher.run(10 * DAY_MS, held=True).kept()
    assert good in kept
    assert len(kept) < 7 * 24 + 40
    assert good in publisher.run(30 * MINUTE_MS).kept()
    assert good not in publisher.run(2 * HOUR_MS).kept()
