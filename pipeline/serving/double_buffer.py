"""Changes the models that scorers read, without making a reader wait or see part of a version."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from pipeline.training.versions import LoadedModel, Version


class DoubleBuffer:
    """Any threads may read, and one may write.

    A model that takes deltas has a twin. They go to the twin, the two change places, and once its readers have left
    the other gets them too. So the lock guards only a count, whatever the size of a delta.
    """

    def __init__(self, models: Mapping[str, LoadedModel]) -> None:
        self.models = models
        """Never changed in place. Only their manifests may be read outside `current`."""
        self._twins: dict[str, LoadedModel] = {}
        self._changed = threading.Condition()
        self._era = 0
        self._readers: Counter[int] = Counter()

    @contextmanager
    def current(self) -> Iterator[Mapping[str, LoadedModel]]:
        with self._changed:
            era, models = self._era, self.models
            self._readers[era] += 1
        try:
            yield models
        finally:
            with self._changed:
                self._readers[era] -= 1
                if not self._readers[era]:
                    del self._readers[era]
                    self._changed.notify()

    def put(self, name: str, loaded: LoadedModel | None) -> None:
        self._twins.pop(name, None)
        with self._changed:
            self.models = {other: kept for other, kept in {**self.models, name: loaded}.items() if kept}
            self._era += 1

    def advance(self, name: str, deltas: Iterable[Version]) -> list[Version]:
        """Shows only the last of the deltas. If any of them fails, nothing changes."""
        old = self.models[name]
        twin, applied = self._twins.pop(name, None) or old.copy(), []
        for delta in deltas:
            twin.advance(delta)
            applied.append(delta)
        self.put(name, twin)
        with self._changed:
            self._changed.wait_for(lambda: self._readers.keys() <= {self._era})
        for delta in applied:
            old.apply(delta, twin.digest)
        self._twins[name] = old
        return applied
