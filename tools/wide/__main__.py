"""python -m tools.wide [PART...] [--scale 1] [--cache FOLDER]

CPU time, wall time and peak memory on a small and a large input. The cost of a unit is taken from the difference
between the two, so it has no start-up in it. A gap is that cost over ordinary traffic's.

With no Kafka:
  start     `pctr --help` and a tiny replay, against their targets
  shapes    `pctr replay` of 300 ads a request, 200 features an ad, long non-Latin text, 30%% clicks, and a bot
  commands  every command that reads or writes a folder
  python    replay() and Scorer
Through Kafka:
  live      a worker on those shapes, and on 64 partitions
  topics    every command that uses the topics, the scoring agent, and Sender
  running   an idle worker, a trickle of 10 events a second, and each HTTP route. tools.latency has their percentiles
"""

from tools.wide import calls, commands, running, shapes
from tools.workbench import run

if __name__ == "__main__":
    parts = {
        "start": commands.start,
        "shapes": shapes.replayed,
        "commands": commands.on_folders,
        "python": calls.python,
        "live": shapes.live,
        "topics": commands.on_topics,
        "running": running.worker,
    }
    run(parts, __doc__)
