"""python -m tools.growth [PART...] [--scale 1] [--cache FOLDER]

replay    a replay of ten times the events
live      ingest, join and train on ten times the events. tools.backfill has ten times the days
shuffled  a replay of a folder in no order, several times larger than its peak of memory
workers   one worker against two
sizing    the cost of each role, and from it the manual's sizing tables
"""

from tools.growth import shuffled, sizing, tenfold, workers
from tools.workbench import run

if __name__ == "__main__":
    parts = {
        "replay": tenfold.replay,
        "live": tenfold.live,
        "shuffled": shuffled.replay,
        "workers": workers.compare,
        "sizing": sizing.tables,
    }
    run(parts, __doc__)
