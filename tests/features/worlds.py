"""Small logs in which clicks depend on what a test says they do, and a look at the coordinates that an ad gets."""

import json

import numpy as np

from pipeline.config.settings import Model, Settings
from pipeline.features.expand import Examples, expand
from pipeline.features.fields import Fields
from pipeline.features.plan import FeaturePlan
from pipeline.features.word_vectors import LoadedName, Vectors
from pipeline.ingest.parse import parse
from pipeline.model.learner import ModelSpec
from pipeline.types.ads import NO_AD
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.support.driver import EPOCH_MS


def settings_for(**model):
    return Settings(models={"default": Model(**{"bits": 18} | model)})


def with_vectors(vectors, **model):
    name = LoadedName("made in the test")
    name.vectors = Vectors.of((word, np.asarray(vector, "f4")) for word, vector in vectors.items())
    return settings_for(word_vectors=name, **model)


def log_of(draw, requests=6000, seed=0):
    """`draw(random)` gives a request's `user` and `context`, its one ad, and the chance of a click."""
    random, log = np.random.default_rng(seed), []
    for number in range(requests):
        user, context, ad, chance = draw(random)
        ids, time = {"request_id": number, "user_id": number}, EPOCH_MS + 10_000 * number
        request = {"timestamp": time, "user": user, "context": context, "ads": [{"ad_id": "a"} | ad]}
        log += (REQUESTS, ids | request), (IMPRESSIONS, ids | {"ad_id": "a", "timestamp": time + 1000})
        if random.random() < chance:
            log.append((ENGAGEMENTS, ids | {"ad_id": "a", "timestamp": time + 2000}))
    return log


def nrig(history, settings):
    return history.quality(history.predict(ModelSpec.of(settings, "default")).pctr).nrig


def coordinates(settings, user=None, context=None, user_id="u", **ad):
    """A list of (kind, the keys of its two fields, index, x)."""
    request = {"user_id": user_id, "user": user, "context": context, "ads": [{"ad_id": "a"} | ad]}
    (parsed,) = parse(RawRecords.of([json.dumps(request).encode()]), REQUESTS, 0, to_score=True)
    spec, examples = ModelSpec.of(settings, "default"), Examples.empty(with_origins=True)
    places = np.array([[parsed.events.rows["place"][0], NO_AD]])
    _, count = expand(parsed.events.heap, places, FeaturePlan.of(spec.features, spec.vectors), Fields.empty(), examples)
    origins, found = examples.origins[:count], examples.coordinates[:count]
    columns = origins["kind"], origins["first"], origins["second"], found["index"], found["x"]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def of_kind(found, kind):
    return [coordinate for coordinate in found if coordinate[0] == kind]
