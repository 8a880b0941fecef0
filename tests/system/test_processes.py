import signal
import subprocess
import time

import pytest

from pipeline.system.processes import spawn, stop


def started(script, **options):
    child = spawn(["sh", "-c", f"{script}; echo ready; exec sleep 60"], stdout=subprocess.PIPE, **options)
    with child.stdout:
        assert child.stdout.readline() == b"ready\n"
    return child


def test_only_children_that_outstay_the_grace_are_killed():
    children = [started("trap '' TERM"), started("true"), started("trap '' TERM")]
    began = time.monotonic()
    stop(children, grace_s=1)
    assert [child.returncode for child in children] == [-signal.SIGKILL, -signal.SIGTERM, -signal.SIGKILL]
    assert 1 <= time.monotonic() - began < 2


@pytest.mark.parametrize(("ignore_ctrl_c", "ended_by"), [(False, signal.SIGINT), (True, signal.SIGTERM)])
def test_a_child_can_be_left_for_its_parent_to_stop_after_ctrl_c(ignore_ctrl_c, ended_by):
    child = started("true", ignore_ctrl_c=ignore_ctrl_c)
    child.send_signal(signal.SIGINT)
    time.sleep(0.2)
    stop([child], grace_s=5)
    assert child.returncode == -ended_by
