import pytest

from tests.support.studies import by_device, json_of, output_of, pctr, write_log

NOTHING = 0.01


def effects_of(folder, *flags):
    (ablation,) = json_of("ablate", folder, *flags)["ablations"]
    return ablation["full"]["nrig"], {effect["name"]: effect for effect in ablation["effects"]}


def assert_only_cause(full, effects, causes):
    assert full > 0.05
    for name, effect in effects.items():
        kept, lost = ("alone", "without") if name in causes else ("without", "alone")
        assert effect[kept]["nrig"] > 0.8 * full, name
        assert effect[lost]["nrig"] < NOTHING, name
    assert all(effects[name]["nrig_change_interval"][1] < -full / 2 for name in causes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), 1500, by_device)


def test_the_group_that_holds_the_cause_of_clicks_is_needed_and_enough(folder):
    full, effects = effects_of(folder)
    assert {"ad:*", "ad_user:*", "context:*", "user:*", "user:history"} <= set(effects)
    assert "crosses:named" not in effects
    assert_only_cause(full, effects, {"context:*", "context:position"})


def test_a_published_method_loses_the_signal_too(folder):
    full, effects = effects_of(folder, "--method", "pointwise", "--field", "context.device", "--field", "position")
    assert_only_cause(full, effects, {"context.device"})


def test_a_field_is_removed_from_its_crosses_too(tmp_path):
    write_log(tmp_path, 1500, lambda request, ad: 0.4 if request["user"]["age"] < 32 else 0.04)
    full, effects = effects_of(tmp_path, "--field", "user.age", "--field", "topics", "--field", "user_id")
    assert list(effects) == ["user.age", "ad.topics", "user_id"]
    assert_only_cause(full, effects, {"user.age"})


def test_what_the_model_drops_stays_dropped(folder):
    full, effects = effects_of(folder, "--set", "models.default.drop=context:position")
    assert "context:position" not in effects
    assert max(full, *(effect[way]["nrig"] for effect in effects.values() for way in ("without", "alone"))) < NOTHING


def test_the_table_has_a_line_for_each_group_and_field(folder):
    lines = output_of("ablate", folder, "--groups", "--field", "context.device").splitlines()
    changes = {line.split()[0]: float(line.split()[2]) for line in lines[1:-1]}
    assert {name for name, change in changes.items() if change < -0.05} == {
        "context:*",
        "context:position",
        "context.device",
    }


def test_a_field_that_no_request_has_is_refused(folder):
    result = pctr("ablate", folder, "--field", "context.devise")
    assert result.exit_code == 1
    assert "Did you mean 'context.device'?" in result.stderr
