from pipeline.training.merge import Merge
from pipeline.types.instances import START, InstanceBatch, Watermark
from tests.join.logs import steady_log
from tests.support.driver import Topology, settings_with


def batch(through, *learn_at):
    """Some real instances, to be learned at those watermarks."""
    topology = Topology(settings_with())
    topology.settle(steady_log(5, 100))
    instances = InstanceBatch.unpack(topology.instance_topic[0][-1]).instances
    instances = instances.take(instances.rows["kind"].argsort()[: len(learn_at)])
    for row, watermark in zip(instances.rows, learn_at, strict=True):
        row["learn_ms"], row["turn"] = watermark
    return InstanceBatch(Watermark(*through), instances)


def taken(merge):
    return [watermark for epoch in by_epoch(merge) for watermark in epoch]


def by_epoch(merge):
    return [sorted(instances.rows[["learn_ms", "turn"]].tolist()) for instances in merge.take()]


def test_an_instance_waits_until_every_partition_is_past_it():
    merge = Merge(2, START)
    merge.add(0, 0, batch((30, 2), (10, 0), (20, 0), (30, 0)))
    assert taken(merge) == []
    merge.add(1, 0, batch((20, 2), (15, 0)))
    assert taken(merge) == [(10, 0), (15, 0), (20, 0)]
    assert taken(merge) == []
    merge.add(1, 1, batch((40, 4)))
    assert taken(merge) == [(30, 0)]
    assert merge.done == Watermark(30, 2)


def test_a_late_instance_waits_for_its_turn_though_the_clocks_agree():
    merge = Merge(2, Watermark(10, 2))
    merge.add(0, 0, batch((10, 8), (10, 4), (10, 8)))
    merge.add(1, 0, batch((10, 6)))
    assert taken(merge) == [(10, 4)]


def test_a_restart_inside_a_batch_reads_it_again_and_takes_only_the_rest():
    merge, partly_done = Merge(2, START), batch((30, 2), (20, 0), (30, 0))
    merge.add(0, 4, batch((10, 2), (10, 0)))
    merge.add(0, 7, partly_done)
    merge.add(1, 3, batch((20, 2)))
    taken(merge)
    assert (merge.resume_offset(0), merge.resume_offset(1)) == (7, None)

    merge = Merge(2, merge.done)
    merge.add(0, 7, partly_done)
    merge.add(1, 3, batch((20, 2), (20, 0)))
    merge.add(1, 4, batch((30, 2)))
    assert taken(merge) == [(30, 0)]


def test_the_slowest_partition_has_nothing_waiting_so_it_is_never_held_back():
    merge = Merge(2, START)
    merge.add(0, 0, batch((30, 2), (30, 0)))
    merge.add(1, 0, batch((20, 2), (20, 0)))
    taken(merge)
    assert merge.waiting_bytes(0) > merge.waiting_bytes(1) == 0


def test_an_epoch_is_learned_whole_before_the_next_though_its_times_are_later():
    merge = Merge(2, START)
    merge.add(0, 0, batch((90, 2), (80, 0), (90, 0)))
    merge.add(0, 1, batch((20, 4, 1), (10, 0), (20, 0)))
    merge.add(1, 0, batch((85, 2), (85, 0)))
    assert by_epoch(merge) == [[(80, 0), (85, 0)]]
    merge.add(1, 1, batch((15, 4, 1), (15, 0)))
    assert by_epoch(merge) == [[(90, 0)], [(10, 0), (15, 0)]]
    assert merge.done == Watermark(15, 4, 1)


def test_a_partition_may_have_nothing_in_an_epoch():
    merge = Merge(2, START)
    for offset, each in enumerate([batch((90, 2), (90, 0)), batch((50, 4, 1), (50, 0)), batch((10, 6, 2), (10, 0))]):
        merge.add(0, offset, each)
    merge.add(1, 0, batch((10, 6, 2), (5, 0)))
    assert by_epoch(merge) == [[(90, 0)], [(50, 0)], [(5, 0), (10, 0)]]


def test_a_restart_between_epochs_takes_each_instance_once():
    def merge_from(done):
        merge = Merge(1, done)
        merge.add(0, 0, batch((90, 2), (90, 0)))
        merge.add(0, 1, batch((20, 4, 1), (20, 0)))
        return merge

    merge = merge_from(START)
    next(merge.take())
    assert merge.resume_offset(0) == 1
    assert by_epoch(merge_from(merge.done)) == [[(20, 0)]]
    assert by_epoch(merge_from(Watermark(20, 4, 1))) == []
