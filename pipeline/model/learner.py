"""Runs a model over many instances or ads, a cache-sized buffer at a time."""

from collections.abc import Iterator

import numpy as np

from pipeline.ads import NO_AD
from pipeline.features.expand import Examples, expand
from pipeline.instances import Instances, places_of
from pipeline.kernels import Array
from pipeline.model.bayes import learn, predict
from pipeline.model.journal import Journal
from pipeline.model.state import Model


def learn_all(model: Model, instances: Instances, pair_weight: float, journal: Journal | None = None) -> Array:
    """The instances must be in learning order. Gives a prediction for each SERVED row, and NaN for the others."""
    examples, predictions = Examples.empty(), np.full(len(instances.rows), np.nan)
    for rows, coordinates in _expanded(model, instances.heap, places_of(instances.rows), examples):
        if journal:
            journal.note(model, examples.coordinates[:coordinates], instances.rows[rows])
        learn(model, examples, instances.rows[rows], float(pair_weight), predictions[rows])
    return predictions


def predict_all(model: Model, heap: Array, places: Array) -> Array:
    examples, predictions = Examples.empty(), np.empty(len(places))
    for rows, _ in _expanded(model, heap, np.column_stack([places, np.full(len(places), NO_AD)]), examples):
        predict(model, examples, predictions[rows])
    return predictions


def _expanded(model: Model, heap: Array, places: Array, examples: Examples) -> Iterator[tuple[slice, int]]:
    done = 0
    while done < len(places):
        rows, coordinates = expand(heap, places[done:], model.spec, examples)
        yield slice(done, done + rows), coordinates
        done += rows
