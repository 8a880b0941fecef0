"""Changes the models that scorers read, without making a reader wait or see part of a version."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from pipeline.training.versions import LoadedModel, Version


class DoubleBuffer:
    """Any number of threads may read, and one may write.

    A model that takes deltas has a second copy, the back buffer. Deltas go to that, the two are swapped, and the old
    front buffer gets the same deltas once its readers have left. So the lock guards only a count of readers, whatever
    the size of a delta.
    """

    def __init__(self, models: Mapping[str, LoadedModel]) -> None:
        self.models = models
        """This mapping is never changed in place. Outside `current`, only the models' manifests may be read."""
        self._back_buffers: dict[str, LoadedModel] = {}
        self._changed = threading.Condition()
        self._swaps = 0
        self._readers: Counter[int] = Counter()

    @contextmanager
    def current(self) -> Iterator[Mapping[str, LoadedModel]]:
        with self._changed:
            swaps, models = self._swaps, self.models
            self._readers[swaps] += 1
        try:
            yield models
        finally:
            with self._changed:
                self._readers[swaps] -= 1
                if not self._readers[swaps]:
                    del self._readers[swaps]
                    self._changed.notify()

    def put(self, name: str, loaded: LoadedModel | None) -> None:
        self._back_buffers.pop(name, None)
        with self._changed:
            self.models = {other: kept for other, kept in {**self.models, name: loaded}.items() if kept}
            self._swaps += 1

    def advance(self, name: str, deltas: Iterable[Version]) -> list[Version]:
        """Applies the deltas, and shows readers only the last. If any of them fails, nothing changes."""
        old = self.models[name]
        back, applied = self._back_buffers.pop(name, None) or old.copy(), []
        for delta in deltas:
            back.advance(delta)
            applied.append(delta)
        self.put(name, back)
        with self._changed:
            self._changed.wait_for(lambda: self._readers.keys() <= {self._swaps})
        for delta in applied:
            old.apply(delta, back.digests)
        self._back_buffers[name] = old
        return applied
