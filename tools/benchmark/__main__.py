"""python -m tools.benchmark [PART...] [--scale 1] [--runs 1] [--cache FOLDER]

Runs pctr and a peer on the same events, checks that their outputs agree, and prints the ratio beside its target.

  live     ingest, join and train through Kafka, against Kafka Streams. Building that needs Maven
  quix     the same, against Quix Streams, which gets a virtual environment of its own
  replay   `pctr replay`, against DuckDB's join and then Vowpal Wabbit
  learner  the default learner alone, against Vowpal Wabbit
"""

from tools.benchmark import learner, live, replay
from tools.workbench import run

if __name__ == "__main__":
    run({"live": live.streams, "quix": live.quix, "replay": replay.compare, "learner": learner.compare}, __doc__)
