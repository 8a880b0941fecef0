"""Tracks which versions the weights topic holds, and decides which to delete.

A chain is a snapshot and its deltas. It is kept whole for an hour after any of it was last the newest or the last good
version. The first snapshot of each hour is kept for a week.
"""

from collections.abc import Iterable

import msgspec

from pipeline.times import DAY_MS, HOUR_MS
from pipeline.training.versions import Address, Chain, Manifest

WHOLE_FOR_MS = HOUR_MS
HOURLY_FOR_MS = 7 * DAY_MS


class RetainedChain(msgspec.Struct, array_like=True):
    """A chain, or what is left of one. Every checkpoint repeats these, so they have no field names."""

    snapshot: int
    last: int
    weights_offset: int
    models_offset: int
    """Its manifests are at or after this."""
    first_piece: int
    first_delta_piece: int
    end_piece: int
    started_ms: int
    needed_ms: int
    is_hourly: bool


class VersionRetention(msgspec.Struct):
    chains: list[RetainedChain] = []
    next_piece: int = 0
    """The keys in the weights topic count up."""

    def is_new_hour(self, now_ms: int) -> bool:
        """The first version of each hour must be a snapshot."""
        return not self.chains or self.chains[-1].started_ms // HOUR_MS != now_ms // HOUR_MS

    def find(self, version: int) -> Address | None:
        chain = self._holding(version)
        return Address(version, Chain(chain.snapshot, chain.weights_offset)) if chain else None

    def runs(self) -> list[tuple[int, range]]:
        """Returns the kept versions in unbroken runs, each with an offset in `models` at or before its first."""
        runs: list[tuple[int, range]] = []
        for chain in self.chains:
            follows = runs and runs[-1][1].stop == chain.snapshot
            offset, versions = runs.pop() if follows else (chain.models_offset, range(chain.snapshot, 0))
            runs.append((offset, range(versions.start, chain.last + 1)))
        return runs

    def add(
        self, manifest: Manifest, pieces: int, servable: Iterable[Address | None], models_offset: int
    ) -> list[range]:
        """Records a version, and returns the pieces to delete. Scorers may still be using those in `servable`."""
        version, now_ms, first = manifest.version, manifest.published_ms, self.next_piece
        self.next_piece = end = first + pieces
        for needed in version - 1, *(address.version for address in servable if address):
            if chain := self._holding(needed):
                chain.needed_ms = now_ms
        if manifest.weights.snapshot == version:
            place, is_hourly = (manifest.weights.offset, models_offset), self.is_new_hour(now_ms)
            self.chains.append(RetainedChain(version, version, *place, first, end, end, now_ms, now_ms, is_hourly))
        else:
            self.chains[-1].last, self.chains[-1].end_piece = version, end
        return self._clear(now_ms)

    def _holding(self, version: int) -> RetainedChain | None:
        return next((chain for chain in reversed(self.chains) if chain.snapshot <= version <= chain.last), None)

    def _clear(self, now_ms: int) -> list[range]:
        deleted, kept = [], []
        for chain in self.chains:
            if chain.needed_ms >= now_ms - WHOLE_FOR_MS:
                kept.append(chain)
            elif chain.is_hourly and chain.started_ms >= now_ms - HOURLY_FOR_MS:
                deleted.append(range(chain.first_delta_piece, chain.end_piece))
                chain.last, chain.end_piece = chain.snapshot, chain.first_delta_piece
                kept.append(chain)
            else:
                deleted.append(range(chain.first_piece, chain.end_piece))
        self.chains = kept
        return [pieces for pieces in deleted if pieces]
