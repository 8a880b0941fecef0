"""Vowpal Wabbit, given the fields, buckets and overlaps that pctr has, and true labels a minute after each request."""

import math
import re
import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import orjson

from pipeline.times import MINUTE_MS

_OPTIMISERS = {"adaptive": "--adaptive --learning_rate", "FTRL": "--ftrl --ftrl_beta 1 --ftrl_alpha"}
_FIRST_RATE, _MOST_HALVINGS = 0.08, 5
_MOST_SHARED = 6


def best_of_grid(log, ads, times_ms, clicked, score):
    """`ads` are the (request_id, ad_id) of the shown ads. Returns the settings with the best NRIG, and their `score`.

    For each optimiser, with and without crosses, the rate is doubled or halved until both neighbours are worse.
    """
    from vowpalwabbit import Workspace

    lines = _vw_lines(log, ads)
    order = np.argsort(np.concatenate([times_ms, times_ms + MINUTE_MS]), kind="stable")
    labels = [""] * len(lines) + ["1" if label else "-1" for label in clicked]
    has_users = any("|u  " not in line for line in lines)
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data"), Path(folder, "predictions")
        with data.open("w") as file:
            file.writelines(f"{labels[row]} {lines[row % len(lines)]}\n" for row in order.tolist())

        @cache
        def run(optimiser, crosses, doublings):
            rate = _FIRST_RATE * 2**doublings
            options = f"{_OPTIMISERS[optimiser]} {rate} {crosses} -b 22 --loss_function logistic --link logistic"
            Workspace(f"{options} -d {data} --cache_file {data}.cache -p {out} --quiet").finish()
            predictions = np.empty(len(order))
            predictions[order] = np.loadtxt(out)
            return f"{optimiser} {rate:g}{', crosses' if crosses else ''}", score(predictions[: len(lines)])

        def climb(optimiser, crosses):
            best = -1 if crosses else 0
            for step in 1, -1:
                while abs(best) < _MOST_HALVINGS and (
                    _nrig(run(optimiser, crosses, best + step)) > _nrig(run(optimiser, crosses, best))
                ):
                    best += step
            return run(optimiser, crosses, best)

        # A table's columns are all the ad's, so there the crosses are of every two columns.
        grid = product(_OPTIMISERS, ("", "-q ua -q ia" if has_users else "-q aa"))
        return max((climb(*settings) for settings in grid), key=_nrig)


def _nrig(result):
    return result[1].nrig


def _vw_lines(log, ads):
    lines = {}
    for request in map(orjson.loads, log["requests"]):
        user, context = request.get("user", {}), dict(request.get("context", {}))
        likes = {"interests": set(user.get("interests", ())), "posts": _words(" ".join(context.pop("posts", ())))}
        shared = f"|i {request['user_id']} |u {_fields(user)} |c {_fields(context)}"
        for ad in request["ads"]:
            bags = {name: set(ad.get(name, ())) for name in ("topics", "keywords")}
            bags["text"] = _words(ad.get("text", ""))
            overlaps = " ".join(
                f"{ours}_{theirs}={min(len(likes[ours] & bags[theirs]), _MOST_SHARED)}"
                for ours, theirs in product(likes, bags)
                if likes[ours] and bags[theirs]
            )
            own = {"id": ad["ad_id"], "advertiser": ad.get("advertiser_id"), "topics": bags.pop("topics")}
            lines[request["request_id"], ad["ad_id"]] = (
                f"{shared} position={ad.get('position')} |a {_fields(own | ad.get('features', {}))} "
                f"|t {_fields(bags)} |o {overlaps}"
            )
    return [lines[ad] for ad in ads]


@cache
def _words(text):
    return frozenset(re.findall(r"[^\W_]+", text.lower()))


def _fields(fields):
    return " ".join(_field(name, value) for name, value in fields.items() if value is not None)


def _field(name, value):
    if isinstance(value, list | set | frozenset):
        return " ".join(f"{name}={member}:{len(value) ** -0.5:.3f}" for member in sorted(value))
    if isinstance(value, str | bool):
        return f"{name}={value}"
    fraction, octave = math.frexp(value)
    return f"{name}~{octave}_{int(4 * fraction)}"
