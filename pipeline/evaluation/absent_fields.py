"""Finds fields that the settings name and no request has. Only the data can show that a name is misspelled."""

import difflib
from collections.abc import Iterator

from pipeline.config.settings import Settings
from pipeline.evaluation.names import Names
from pipeline.features.field_names import POSITION_FIELD, key_of
from pipeline.features.settings import FeatureSettings
from pipeline.types.raw_records import RawRecords


class AbsentFields:
    def __init__(self, settings: Settings) -> None:
        self._names = Names()
        named = (field for name in settings.models for field in FeatureSettings.of(settings, name).fields)
        self._absent = {key: field for field in named if (key := key_of(field)) != POSITION_FIELD}

    def see(self, requests: RawRecords) -> None:
        if self._absent:
            self._names.see(requests)
            for key in self._names.seen:
                self._absent.pop(key, None)

    def warnings(self) -> Iterator[str]:
        for field in self._absent.values():
            close = difflib.get_close_matches(field, self._names.seen.values(), 1, 0.8)
            advice = f" Did you mean {close[0]!r}?" if close else ""
            yield f"The settings name {field!r}, but no request has that field.{advice}"
