"""Runs a command so that it is killed when its parent ends: `tether.py PARENT_PID CTRL_C COMMAND...`.

This is a script of its own because running Python between fork and exec is unsafe in a process with threads.
"""

import ctypes
import os
import signal
import sys
import time

_PR_SET_PDEATHSIG = 1
_WATCH_EVERY_S = 0.2


def die_with(parent: int) -> None:
    """Has this process killed when its parent ends."""
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0) != 0:
        _fork_watcher(parent)
    if os.getppid() != parent:
        sys.exit(1)


def _fork_watcher(parent: int) -> None:
    """Polls for the parent's end, on kernels that send no signal for it."""
    child = os.getpid()
    if os.fork():
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A pipe held open here would hide the child's end from whoever reads it.
    os.closerange(0, 1024)
    try:
        while os.getppid() == child:
            os.kill(parent, 0)
            time.sleep(_WATCH_EVERY_S)
    except OSError:
        os.kill(child, signal.SIGKILL)
    finally:
        os._exit(0)


def _main(parent: int, ctrl_c: str, command: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN if ctrl_c == "ignore" else signal.SIG_DFL)
    # Python ignores this one, and exec would pass that on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    die_with(parent)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}.")


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
