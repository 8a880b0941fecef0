import signal
import subprocess
import sys
import time


def test_sigterm_cleans_up_as_ctrl_c_does(tmp_path):
    table = tmp_path / "log.csv"
    table.write_text("time,ad,click\n" + "2024-03-01 12:00:00,a,0\n" * 1_000_000)
    flags = ["--output", tmp_path / "events", "--time", "time", "--ad", "ad", "--click", "click"]
    with subprocess.Popen([sys.executable, "-m", "pipeline", "import", table, *flags], stderr=subprocess.PIPE) as child:
        while not any(tmp_path.glob(".pctr-import-*/events")) and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGTERM)
        _, errors = child.communicate()
    assert (child.returncode, errors) == (130, b"")
    assert list(tmp_path.iterdir()) == [table]
