"""The ways to learn, and the settings of one."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from pipeline.features.expand import Examples
from pipeline.instances import NEGATIVE, POSITIVE, PSEUDO_PAIR, SERVED, SESSION_PAIR, pseudo_pair_weights
from pipeline.kernels import Array
from pipeline.model import bayes
from pipeline.model.state import Model
from pipeline.packing import take_rows
from pipeline.settings import MethodName, Settings
from pipeline.targets import target_tag


class Learning(msgspec.Struct, frozen=True, kw_only=True):
    """A model's settings for learning, with its method's defaults filled in. Every version carries them."""

    method: MethodName
    target: int
    """Which instances are its own."""
    pair_weight: float
    pseudo_weight: float
    pseudo_window_ms: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    on_click: bool

    @classmethod
    def of(cls, settings: Settings, name: str) -> "Learning":
        model, method = settings.models[name], settings.method_of(name)
        defaults = METHODS[method].defaults
        window_ms = settings.join.pseudo_window if model.pseudo_window is None else model.pseudo_window
        return cls(
            method=method,
            target=target_tag(settings, name),
            pseudo_window_ms=int(window_ms),
            on_click=(model.pairing or METHODS[method].pairing) == "on_click",
            **{key: usual if getattr(model, key) is None else getattr(model, key) for key, usual in defaults.items()},
        )

    def narrowed(self, instances: Array) -> Array:
        """The rows that it uses, each pair weighted as it is to be learned. The join makes more than any one needs."""
        kinds, method = np.ascontiguousarray(instances["kind"]), METHODS[self.method]
        wanted = (instances["target"] == self.target) & np.isin(kinds, (SERVED, *method.learns_from))
        wanted &= (kinds < SESSION_PAIR) | (instances["formed_by_click"] >= self.on_click)
        wanted &= (kinds != PSEUDO_PAIR) | (instances["rank"] < method.pseudo_pairs_per_callback)
        rows = take_rows(instances, wanted)
        weights = np.where(rows["kind"] == SESSION_PAIR, self.pair_weight, 1.0)
        pseudo = np.flatnonzero(rows["kind"] == PSEUDO_PAIR)
        weights[pseudo] = self.pseudo_weight * pseudo_pair_weights(take_rows(rows, pseudo), self.pseudo_window_ms)
        rows["weight"] = weights
        return rows if weights.all() else take_rows(rows, weights > 0)


class Method(NamedTuple):
    learn: Callable[[Model, Examples, Array, Learning, Array], None]
    """Learns the rows in order. For each SERVED one it writes what `predict` would answer at that point."""
    predict: Callable[[Model, Examples, Learning, Array], None]
    learns_from: tuple[int, ...]
    pairing: str
    pseudo_pairs_per_callback: int
    defaults: dict[str, float]


METHODS: dict[str, Method] = {
    "default": Method(
        learn=lambda model, examples, rows, _, out: bayes.learn(model, examples, rows, out),
        predict=lambda model, examples, _, out: bayes.predict(model, examples, out),
        learns_from=(NEGATIVE, POSITIVE, SESSION_PAIR, PSEUDO_PAIR),
        pairing="both",
        pseudo_pairs_per_callback=2,
        defaults={"pair_weight": 0.1, "pseudo_weight": 0.03},
    ),
}
