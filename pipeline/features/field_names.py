"""Translates the dotted names by which people refer to a request's fields into the keys that base features use."""

import difflib
from typing import NamedTuple

from pipeline.errors import PctrError
from pipeline.native.hashing import hash_name
from pipeline.types.base_features import AD, AD_FEATURES, CONTEXT, USER, USER_ID, field_key

POSITION_FIELD = field_key(AD, hash_name("position"))
"""No base feature has this key: an ad's position is in its header."""

PREFIXES = {USER: "user.", CONTEXT: "context.", AD_FEATURES: "ad.features.", AD: "ad."}
AD_BAGS = ("text", "topics", "keywords")
"""The members of an ad, other than `features`, that may hold many values."""

_BARE = ("user_id", "ad_id", "position")
_OWN_MEMBERS = ("ad_id", "position", "advertiser_id", *AD_BAGS)
_SHORT_FORMS = {name: (AD, name) for name in _OWN_MEMBERS} | {
    "user_id": (AD, "user_id"),
    "interests": (USER, "interests"),
    "posts": (CONTEXT, "posts"),
}
_NEVER_FEATURES = ("request_id", "timestamp", "arm", "bid", "price", "pctr")
_MAX_NAME_LENGTH = 200


class Field(NamedTuple):
    scope: int
    member: str
    """Its name within the scope, with dots between the names of nested objects."""

    @classmethod
    def named(cls, name: str) -> Field:
        """Takes a full name, such as "ad.features.format", or a short one, such as "features.format"."""
        if not 0 < len(name) <= _MAX_NAME_LENGTH or not _is_unicode(name):
            raise PctrError(f"{name[:40]!r} is not a field: a name is 1 to {_MAX_NAME_LENGTH} characters of text.")
        head, _, rest = name.partition(".")
        within_ad = rest if head in ("ad", "ads", "ads[]") else name
        if name in _SHORT_FORMS or within_ad in _OWN_MEMBERS:
            return cls(*_SHORT_FORMS[within_ad])
        if head in ("user", "context") and rest:
            return cls(USER if head == "user" else CONTEXT, rest)
        head, _, rest = within_ad.partition(".")
        if head == "features" and rest:
            return cls(AD_FEATURES, rest)
        if head in AD_BAGS and rest:
            return cls(AD, within_ad)
        raise PctrError(f"{name!r} is not a field. {_advice(name, within_ad)}")

    @property
    def name(self) -> str:
        return self.member if self.scope == AD and self.member in _BARE else PREFIXES[self.scope] + self.member

    @property
    def key(self) -> int:
        return USER_ID if self == (AD, "user_id") else field_key(self.scope, hash_name(self.member))


def key_of(name: str) -> int:
    return Field.named(name).key


def full_name(name: str) -> str:
    return Field.named(name).name


def is_name(name: str) -> bool:
    """Decides whether a setting can use this name. A request may have fields that none can, such as an empty name."""
    try:
        Field.named(name)
    except PctrError:
        return False
    return True


def _is_unicode(name: str) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def _advice(name: str, within_ad: str) -> str:
    if within_ad in _NEVER_FEATURES:
        return f"No model learns from {within_ad}."
    head, _, rest = within_ad.partition(".")
    guesses = [*_SHORT_FORMS, *(f"{start}.{rest}" for start in ("user", "context", "features") if rest)]
    likely = [guess for guess in guesses if difflib.get_close_matches(head.lower(), [guess.partition(".")[0]], 1, 0.75)]
    if close := difflib.get_close_matches(within_ad.lower(), likely, 1):
        return f"Did you mean {full_name(close[0])!r}?"
    if within_ad != name and within_ad:
        return f"Did you mean {PREFIXES[AD_FEATURES] + within_ad!r}?"
    return "Say where it is, as in " + ", ".join(repr(PREFIXES[scope] + name) for scope in range(AD)) + "."


CONTRACT_NAMES = {key_of(name): full_name(name) for name in _SHORT_FORMS}
"""The names, by key, of the fields to which the event format gives a meaning."""
