"""A copy of the table that has missed deletions, because compaction dropped their tombstones."""

import pytest

from pipeline.join.state_table import HELD, StaleTable
from pipeline.times import MINUTE_MS
from tests.join.logs import chunks, steady_log
from tests.support.driver import Topology, expected, settings_with


def run_and_miss_deletions(is_missed):
    log, topology = steady_log(3 * 288, 5 * MINUTE_MS), Topology(settings_with())
    parts, table = list(chunks(log, len(log) // 6)), topology.disks[0].store.values
    for part in parts[:2]:
        topology.flow(part)
    old = {key: value for key, value in table.items() if is_missed(key)}
    for part in parts[2:4]:
        topology.flow(part)
    missed = old.keys() - table.keys()
    assert missed
    table.update({key: old[key] for key in missed})
    topology.restart_join(0)
    for part in parts[4:]:
        topology.flow(part)
    topology.settle()
    assert topology.joined() == expected(topology.settings, log)
    return missed & table.keys()


def test_what_has_expired_does_no_harm_and_goes_again():
    assert run_and_miss_deletions(lambda key: not key.startswith(HELD)) == set()


def test_events_that_were_released_are_noticed_and_never_joined_twice():
    with pytest.raises(StaleTable):
        run_and_miss_deletions(lambda key: key.startswith(HELD))
