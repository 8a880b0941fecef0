import json
from pathlib import Path

import pytest

from pipeline.config.loading import dump_settings, load_settings, restore_settings, setting_types, variable_name
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, Duration, format_instant


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(toml=None, flags=None, **variables):
    if toml is not None:
        Path("pctr.toml").write_text(toml, encoding="utf-8")
    return load_settings(None, flags, variables)


def refusal(*arguments, **variables):
    with pytest.raises(PctrError) as raised:
        load(*arguments, **variables)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_with_nothing_given_the_defaults_hold():
    assert load() == load("[join]\n[models.default]") == Settings()


def test_flags_beat_variables_which_beat_the_file():
    toml = '[join]\nlabel_window = "1h"\nsession_window = "1m"\npseudo_window = "1d"'
    join = load(toml, {"join.label_window": "3h"}, PCTR_JOIN_LABEL_WINDOW="2h", PCTR_JOIN_SESSION_WINDOW="2m").join
    assert (join.label_window, join.session_window, join.pseudo_window) == (3 * HOUR_MS, 2 * MINUTE_MS, DAY_MS)


def test_a_named_file_replaces_the_default_one_and_must_exist():
    Path("other.toml").write_text('state_dir = "elsewhere"')
    assert load('prefix = "a."', PCTR_CONFIG="other.toml") == Settings(state_dir="elsewhere")
    assert refusal(PCTR_CONFIG="missing.toml") == "missing.toml: No such file or directory."


def test_a_byte_order_mark_and_hyphens_are_forgiven():
    assert load('\ufeff[topics]\ndead-letters = "bin"').topics.dead_letters == "bin"


def test_each_setting_has_a_variable_of_its_own():
    names = list(setting_types())
    assert len({variable_name(name) for name in names}) == len(names)


def test_variables_give_numbers_switches_and_lists():
    settings = load(
        PCTR_HTTP_PORT="81",
        PCTR_TOPICS_WRITE_OVERRIDDEN_INPUTS="True",
        PCTR_SLOTS="3, 8",
        PCTR_MODELS_DEFAULT_TARGETS='["click", "follow"]',
        PCTR_SECURITY_PASSWORD="1234",
    )
    assert (settings.http.port, settings.topics.write_overridden_inputs, settings.slots) == (81, True, (3, 8))
    assert (settings.models["default"].targets, settings.security.password) == (("click", "follow"), "1234")


def test_an_empty_variable_unsets_an_optional_setting():
    settings = load('[http]\ntoken = "t"', PCTR_HTTP_TOKEN="", PCTR_TOPICS_REQUESTS="", PCTR_PREFIX="")
    assert (settings.http.token, settings.topics.requests, settings.prefix) == (None, None, "")


def test_text_is_taken_as_it_is_written():
    security = load(PCTR_SECURITY_USERNAME="null", PCTR_SECURITY_PASSWORD="NULL").security
    assert (security.username, security.password) == ("null", "NULL")


def test_the_protocol_may_be_spelled_as_kafka_spells_it():
    security = load(PCTR_SECURITY_PROTOCOL="SASL_SSL", PCTR_SECURITY_SASL_MECHANISM="scram-sha-256").security
    assert (security.protocol, security.sasl_mechanism) == ("sasl_ssl", "SCRAM-SHA-256")


def test_the_variables_that_kubernetes_adds_are_not_mistaken_for_settings():
    link = "tcp://10.0.0.1:8080"
    assert load(PCTR_SERVICE_HOST="10.0.0.1", PCTR_PORT=link, PCTR_SCORE_PORT_8080_TCP=link) == Settings()
    assert load(PCTR_HTTP_PORT=link, PCTR_PORT_8080_TCP_PROTO="tcp") == Settings()


@pytest.mark.parametrize(
    ("toml", "suggestion"),
    [
        ('[join]\nlable_window = "1h"', "join.label_window"),
        ('label_window = "1h"', "join.label_window"),
        ('bootstrap.servers = "kafka:9092"', "bootstrap_servers"),
        ("[htpp]\nport = 1", "http.port"),
    ],
)
def test_an_unknown_setting_suggests_the_nearest(toml, suggestion):
    assert refusal(toml).endswith(f"is not a setting. Did you mean {suggestion}?")


def test_an_unknown_variable_suggests_the_nearest():
    assert refusal(PCTR_BOOTSTRAP_SERVER="kafka:9092").endswith("Did you mean PCTR_BOOTSTRAP_SERVERS?")


@pytest.mark.parametrize(
    ("toml", "parts"),
    [
        ("[join]\nlabel_window = 8", ["join.label_window", "a number and a unit"]),
        ('[join]\npairing = "all"', ["join.pairing", "both, on_click"]),
        ("[http]\nport = 70000", ["http.port", "65535"]),
        ("slots = []", ["slots", "length"]),
        ('prefix = "a b"', ["prefix"]),
        ("[models.default]\npair_weight = nan", ["pair_weight"]),
        ("prefix = ", ["not valid TOML", "line 1"]),
    ],
)
def test_a_bad_value_is_named_with_its_file(toml, parts):
    message = refusal(toml + "\n")
    assert message.startswith("pctr.toml: ")
    assert all(part in message for part in parts), message


def test_secrets_stay_out_of_reprs_and_errors():
    assert "hunter2" not in repr(load(PCTR_SECURITY_PASSWORD="hunter2", PCTR_HTTP_TOKEN="hunter2"))
    assert "hunter2" not in refusal(PCTR_SECURITY_PASWORD="hunter2")
    assert "31337" not in refusal("[security]\npassword = 31337")


def test_a_child_process_gets_the_same_settings():
    settings = load('slots = [4]\n[join]\nlabel_window = "1h30m"', PCTR_SECURITY_PASSWORD="hunter2")
    handed = restore_settings(json.loads(json.dumps(dump_settings(settings))))
    assert handed == settings
    assert "hunter2" not in repr(handed)


@pytest.mark.parametrize(
    ("text", "ms", "shown"),
    [
        ("0s", 0, "0s"),
        ("500ms", 500, "500ms"),
        ("1.5s", 1500, "1500ms"),
        (" 1h 30m ", 90 * MINUTE_MS, "90m"),
        ("24h", DAY_MS, "1d"),
        ("2w", 14 * DAY_MS, "2w"),
    ],
)
def test_a_duration_is_read_and_shown_with_units(text, ms, shown):
    assert Duration.parse(text) == ms
    assert f"{Duration.parse(text)}" == shown


@pytest.mark.parametrize("text", ["", "8", "h", "-1s", "1 hour", "1e3s", "1h30", "999999w"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"not a duration|longer than"):
        Duration.parse(text)


def test_an_instant_is_shown_in_utc():
    assert format_instant(1_790_000_000_999) == "2026-09-21T14:13:20Z"
