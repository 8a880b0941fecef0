"""A method or a metric is said in one place, and the rest of pctr takes it from there."""

import numpy as np
import orjson
import pytest

from pipeline.model.methods import METHODS, Method
from pipeline.model.metrics import METRIC_TITLES
from pipeline.scoring.scores import score_one
from pipeline.storage.model_file import read_model
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED
from tests.support.studies import by_device, json_of, output_of, write_log


def bias_of(model, examples):
    """The one cell that every ad has."""
    return model.weights[examples.coordinates["index"][0]]


def rate_of(cell):
    return (cell["trace"] + 1) / (cell["weight"] + 10)


def count(model, examples, rows, learning, out, touched):
    cell = bias_of(model, examples)
    for row, kind in enumerate(rows["kind"].tolist()):
        if kind == SERVED:
            out[row] = rate_of(cell)
        else:
            cell[{NEGATIVE: "weight", POSITIVE: "trace"}[kind]] += 1


COUNTING = Method(
    summary="Predicts the click rate so far.",
    learn=count,
    predict=lambda model, examples, learning, out: np.copyto(out, rate_of(bias_of(model, examples))),
    defaults={},
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("events"), 400, by_device)


def test_a_method_is_replayed_saved_and_served(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "combined", COUNTING)
    summary = json_of("replay", folder, "--method", "combined", "--save-model", tmp_path / "model")
    quality, counts = summary["models"]["combined"], summary["instances"]
    assert (quality["auc"], quality["tuned"]) == (0.5, [])

    loaded = read_model(tmp_path / "model")
    (ad,) = score_one({"default": loaded}, orjson.dumps({"user_id": "u", "ads": [{"ad_id": "a"}]}))["ads"]
    assert ad["pctr"] == pytest.approx((counts["positive"] + 1) / (counts["negative"] + 10))
    assert loaded.manifest.checksum == quality["checksum"]


def test_the_table_and_the_report_show_a_method_and_a_metric(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "combined", COUNTING)
    monkeypatch.setitem(METRIC_TITLES, "clicks", "Tally")
    table = output_of("replay", folder, "--method", "default,combined", "--report", tmp_path / "r.html", "--quick")
    report = (tmp_path / "r.html").read_text()
    # Once on its own, and once against the baseline.
    assert (table.count("Tally"), report.count("<th>Tally</th>"), report.count(COUNTING.summary)) == (2, 2, 1)
