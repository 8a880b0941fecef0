"""Reads what to sweep, as it is typed: "pair_weight", "l2=0,1e-3" or "drop=[],[user:*,ad:*]"."""

import re
from collections.abc import Sequence
from typing import Any

from pipeline.config.loading import parse_setting
from pipeline.config.settings import DEFAULT_MODEL, Join, Model, Settings
from pipeline.errors import PctrError
from pipeline.evaluation.studies.sweeps import Variation, usual_variations, variants
from pipeline.evaluation.tuning.search import with_model
from pipeline.model.learner import ModelSpec
from pipeline.model.unread_settings import require_all_read, settings_read_by
from pipeline.storage.word_vectors import ready_to_learn

_VALUE = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,])+")
_PLACE = "the sweep"
_UNSET = "unset"


def parse_variation(text: str, settings: Settings, names: Sequence[str]) -> Variation:
    """Refuses whatever would fail later, so that no mistake costs a pass over the log."""
    setting, equals, listed = (part.strip() for part in text.partition("="))
    setting = setting if setting.startswith("models.") else setting.replace("-", "_")
    if setting in Join.__struct_fields__ and setting not in Model.__struct_fields__:
        setting = f"join.{setting}"
    usual = {variation.setting: variation for variation in usual_variations(settings)}
    if not equals and setting in usual:
        variation = usual[setting]
    else:
        texts = [value.strip() for value in _VALUE.findall(listed) if value.strip()]
        if not texts:
            raise PctrError(f"{_PLACE}: {text!r} gives no values. List them, as in learning_rate=0.001,0.01.")
        full = f"models.{DEFAULT_MODEL}.{setting}" if setting in Model.__struct_fields__ else setting
        variation = Variation(setting, {value: _value(full, value, settings) for value in texts})
        if not full.startswith(("models.", "join.", "slots")):
            raise PctrError(f"{_PLACE}: {setting} has no effect on a prediction. Vary a model's setting or the join's.")
    affected, key = variation.models_among(settings, names), setting.rpartition(".")[2]
    if key in Model.__struct_fields__ and not setting.startswith("join."):
        affected = [name for name in affected if key in settings_read_by(settings.method_of(name))]
    if not affected:
        raise PctrError(f"{_PLACE}: {setting} has no effect on {', '.join(names)}. Choose another with --method.")
    for variant in variants(settings, names, variation):
        if key == "method":
            require_all_read(variant)
        for name in affected:
            ModelSpec.of(variant, name)
    return variation


def _value(setting: str, text: str, settings: Settings) -> Any:
    value = parse_setting(_PLACE, setting, "" if text == _UNSET else text, settings.models)
    if not setting.endswith(".word_vectors"):
        return value
    model = setting.split(".")[1]
    return ready_to_learn(with_model(settings, model, word_vectors=value), [model]).models[model].word_vectors
