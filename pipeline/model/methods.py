"""The learning methods and their hyperparameters. A new method is one more entry in `METHODS`."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from pipeline.config.settings import MethodName, Settings, Weight
from pipeline.config.targets import target_tag
from pipeline.features.expand import Examples
from pipeline.model import bayes, sgd
from pipeline.model.state import ModelState
from pipeline.model.tables import Arrays, State
from pipeline.native.intrinsics import copy_row
from pipeline.native.kernels import Array, kernel
from pipeline.types.instances import INSTANCE, NEGATIVE, POSITIVE, PSEUDO_PAIR, SERVED, SESSION_PAIR, weight_within

_UNUSED = -1.0


class Hyperparameters(msgspec.Struct, frozen=True, kw_only=True):
    """A model's settings for learning, with its method's defaults filled in. Every version carries them."""

    method: MethodName
    target: int
    """The tag of the instances that it learns from."""
    pair_weight: Weight = 0.0
    pseudo_weight: Weight = 0.0
    pseudo_window_ms: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    on_click: bool
    learning_rate: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.0
    l2: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    platt_slope: Annotated[float, msgspec.Meta(ge=-1000, le=1000)] = 1.0
    platt_intercept: Annotated[float, msgspec.Meta(ge=-1000, le=1000)] = 0.0

    @classmethod
    def of(cls, settings: Settings, name: str) -> Hyperparameters:
        model, method = settings.models[name], settings.method_of(name)
        defaults = METHODS[method].defaults
        window_ms = settings.join.pseudo_window if model.pseudo_window is None else model.pseudo_window
        return cls(
            method=method,
            target=target_tag(settings, name),
            pseudo_window_ms=int(window_ms),
            on_click=model.pairing != "both",
            **{key: usual if getattr(model, key) is None else getattr(model, key) for key, usual in defaults.items()},
        )

    @property
    def descent(self) -> sgd.Descent:
        return sgd.Descent.of(self.learning_rate, self.l2, self.platt_slope, self.platt_intercept)

    @property
    def waits_for_labels(self) -> bool:
        return METHODS[self.method].waits_for_labels

    @property
    def learns_singles(self) -> bool:
        return NEGATIVE in METHODS[self.method].learns_from

    def narrowed(self, instances: Array) -> Array:
        """Returns the rows that this model uses, with each pair's weight set. The join makes rows for all models.

        Singles that it does not learn from stay, with weight 0: its metrics need their labels.
        """
        method = METHODS[self.method]
        weights = np.full(PSEUDO_PAIR + 1, _UNUSED)
        weights[[SERVED, NEGATIVE, POSITIVE]] = self.learns_singles
        for kind, weight in (SESSION_PAIR, self.pair_weight), (PSEUDO_PAIR, self.pseudo_weight):
            weights[kind] = weight if weight and kind in method.learns_from else _UNUSED
        wanted = _RowFilter(
            weights, self.target, self.on_click, method.pseudo_pairs_per_callback, self.pseudo_window_ms
        )
        rows = np.empty(len(instances), INSTANCE)
        return rows[: _narrow(np.ascontiguousarray(instances), wanted, rows)]


class _RowFilter(NamedTuple):
    weights: Array
    """The weight of each kind of instance."""
    target: int
    on_click: bool
    pseudo_pairs_per_callback: int
    pseudo_window_ms: int


@kernel
def _narrow(instances: Array, wanted: _RowFilter, out: Array) -> int:
    count = 0
    for index in range(len(instances)):
        row = instances[index]
        weight = wanted.weights[row.kind] if row.target == wanted.target else _UNUSED
        if row.kind >= SESSION_PAIR and row.formed_by_click < wanted.on_click:
            weight = _UNUSED
        elif row.kind == PSEUDO_PAIR:
            is_wanted = weight > 0 and row.rank < wanted.pseudo_pairs_per_callback
            weight = (weight * weight_within(row, wanted.pseudo_window_ms) if is_wanted else 0) or _UNUSED
        copy_row(instances, index, out, count)
        out[count].weight = weight
        count += weight != _UNUSED
    return count


class Method(NamedTuple):
    """Everything that the rest of pctr knows about a learning method."""

    summary: str
    """The report's glossary shows this."""
    learn: Callable[[Any, Examples, Array, Hyperparameters, Array, Arrays], None]
    """Learns the rows in order. For each SERVED one it writes what `predict` would answer at that point.

    The last argument holds the journal's bitmaps. A delta includes a row of a sparse table only if the method marks it
    there with `touch`, or if the table is `indexed_by_features` and one of the ads names that row.
    """
    predict: Callable[[Any, Examples, Hyperparameters, Array], None]
    defaults: dict[str, float]
    """The numbers that a model may set for this method."""
    tunable: tuple[str, ...] = ()
    """The settings that a replay chooses on its warm-up, in the order in which it tries them."""
    learns_from: tuple[int, ...] = (NEGATIVE, POSITIVE)
    pseudo_pairs_per_callback: int = np.iinfo(INSTANCE["rank"]).max
    waits_for_labels: bool = False
    """If so, `learn` is given the updates that `labels` schedules, and not the instances themselves.

    Its state must then have the `weights` of `ModelState`, where `labels` keeps its counters.
    """
    state: type[State] = ModelState
    """Declares the tables that `learn` and `predict` are given."""


def _published(summary: str, learns_from: tuple[int, ...], tunable: tuple[str, ...], **defaults: float) -> Method:
    """Returns one of the paper's methods, which learn each instance as it comes."""
    return Method(
        summary=summary,
        learn=lambda model, examples, rows, learning, out, _: sgd.learn(model, examples, rows, learning.descent, out),
        predict=lambda model, examples, learning, out: sgd.predict(model, examples, learning.descent, out),
        defaults={"learning_rate": 0.004, "l2": 1e-4, "platt_slope": 1.0, "platt_intercept": 0.0} | defaults,
        tunable=tunable,
        learns_from=learns_from,
    )


METHODS: dict[MethodName, Method] = {
    "default": Method(
        summary="The method of pctr: it keeps track of how sure it is of each weight, and needs no tuning.",
        learn=lambda model, examples, rows, learning, out, _: bayes.learn(model, examples, rows, out),
        predict=lambda model, examples, _, out: bayes.predict(model, examples, out),
        defaults={"pair_weight": 0.003, "pseudo_weight": 0.01},
        learns_from=(NEGATIVE, POSITIVE, SESSION_PAIR, PSEUDO_PAIR),
        pseudo_pairs_per_callback=1,
        waits_for_labels=True,
    ),
    "pointwise": _published(
        "Plain logistic regression, which learns from one ad at a time. The usual baseline.",
        learns_from=(NEGATIVE, POSITIVE),
        tunable=("learning_rate", "l2"),
    ),
    "pairwise": _published(
        "Learns only from a clicked and a skipped ad of one request.",
        learns_from=(SESSION_PAIR,),
        tunable=("learning_rate", "l2", "platt_slope", "platt_intercept"),
        pair_weight=1.0,
    ),
    "combined": _published(
        "Learns from single ads and from those pairs.",
        learns_from=(NEGATIVE, POSITIVE, SESSION_PAIR),
        tunable=("learning_rate", "pair_weight", "l2"),
        pair_weight=1.0,
    ),
    "pseudo": _published(
        "As combined, with pairs from different requests of one user too.",
        learns_from=(NEGATIVE, POSITIVE, SESSION_PAIR, PSEUDO_PAIR),
        tunable=("learning_rate", "pair_weight", "pseudo_window", "l2"),
        # A click brings it many pairs, each as heavy as the click itself, so it takes smaller steps.
        learning_rate=0.001,
        pair_weight=1.0,
        pseudo_weight=1.0,
    ),
}
PARAMETERS = frozenset({"pseudo_window"}).union(*(method.defaults for method in METHODS.values()))
"""The numeric model settings that at least one method reads."""
