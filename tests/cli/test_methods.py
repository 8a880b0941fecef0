"""`pctr replay --method` and `pctr tune`."""

import json
import tomllib
from random import Random

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.loading import load_settings
from pipeline.config.settings import METHOD_NAMES
from pipeline.config.streams import STREAMS
from pipeline.times import HOUR_MS
from pipeline.types.events import ENGAGEMENTS, REQUESTS
from tests.model.worlds import before, feed
from tests.support.driver import EPOCH_MS, by_stream

LOG = feed(900)


def run(command, folder, *flags):
    arguments = [command, folder, "--set", "models.default.bits=14", "--warmup", "6h", *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def models_of(folder, *flags):
    result = run("replay", folder, "--json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)["models"]


def write(folder, log):
    for name, events in zip(STREAMS, by_stream(log), strict=True):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return folder


def served(pctr_of):
    def changed(request):
        return request | {"ads": [ad | {"pctr": pctr_of(int(ad["ad_id"][1:]))} for ad in request["ads"]]}

    return [(stream, changed(event) if stream == REQUESTS else event) for stream, event in LOG]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("feed"), LOG)


@pytest.fixture(scope="module")
def compared(folder):
    return models_of(folder, "--method", "all")


def test_all_methods_are_measured_against_pointwise(compared):
    assert tuple(compared) == METHOD_NAMES
    assert tuple(model["method"] for model in compared.values()) == METHOD_NAMES
    for name in "default", "pairwise", "combined", "pseudo":
        model, contrast = compared[name], compared[name]["versus"]["pointwise"]
        assert contrast["relative"]["nrig"] == pytest.approx(model["nrig"] / compared["pointwise"]["nrig"] - 1)
        assert model["nrig_interval"][0] < model["nrig"] < model["nrig_interval"][1]
        low, high = contrast["nrig_difference_interval"]
        assert low < contrast["nrig_difference"] < high


def test_a_models_results_do_not_depend_on_its_company(folder, compared):
    assert models_of(folder)["default"] == compared["default"] | {"versus": {}}
    assert models_of(folder, "--method", "Pseudo, pseudo") == {"pseudo": compared["pseudo"] | {"versus": {}}}


def test_tuning_beats_the_defaults_and_calibrates_pairwise(folder, compared):
    untuned = models_of(folder, "--method", "all", "--no-tune")
    assert all(compared[name]["rig"] > untuned[name]["rig"] for name in METHOD_NAMES[1:])
    assert untuned["pairwise"]["calibration"] < 0.3 < 0.7 < compared["pairwise"]["calibration"] < 1.5


def test_the_table_says_which_values_were_used_and_keeps_those_that_were_set(folder):
    flags = "--method", "pointwise,mine", "--set", "models.mine.method=combined", "--set", "models.mine.bits=14"
    text = run("replay", folder, *flags, "--set", "models.mine.pair_weight=20").stdout
    assert "Relative to pointwise:" in text
    assert "tuned on the warm-up: learning_rate" in text.partition("mine: checksum")[2]
    assert text.partition("mine: checksum")[2].splitlines()[2].endswith("pair_weight 20")


def test_without_method_the_configured_models_run_as_they_would_live(folder):
    flags = "--set", "models.pointwise.bits=14"
    assert models_of(folder, *flags)["pointwise"]["tuned"] == []
    assert models_of(folder, *flags, "--tune")["pointwise"]["tuned"] == ["learning_rate", "l2"]


def test_predictions_have_a_line_for_each_shown_ad_and_model(folder, tmp_path):
    models_of(folder, "--method", "default,pairwise", "--predictions", tmp_path / "out")
    lines = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert len({(line["model"], line["request_id"], line["ad_id"]) for line in lines}) == len(lines) == 2 * 2700


@pytest.mark.parametrize("warmup", ["0s", "6h"])
def test_a_warm_up_with_no_clicks_leaves_the_defaults_and_says_so(tmp_path, warmup):
    write(tmp_path, [each for each in LOG if each[0] != ENGAGEMENTS or each[1]["timestamp"] > EPOCH_MS + 6 * HOUR_MS])
    flags = "--method", "all", "--warmup", warmup
    assert "Not tuned: pointwise, pairwise, combined, pseudo" in run("replay", tmp_path, *flags).stderr
    assert models_of(tmp_path, *flags) == models_of(tmp_path, *flags, "--no-tune")


@pytest.mark.parametrize("streams", [(0,), (1, 2), (0, 1)])
def test_a_log_with_no_requests_impressions_or_clicks_has_null_metrics(tmp_path, streams):
    write(tmp_path, [each for each in served(lambda _: 0.1) if each[0] in streams])
    assert {model["nrig"] for model in models_of(tmp_path, "--method", "all").values()} == {None}
    assert "n/a" in run("replay", tmp_path, "--method", "all").stdout


def test_an_unknown_method_is_refused_with_the_choices(folder):
    assert "Use default, pointwise, pairwise, combined, pseudo or all" in run("replay", folder, "--method", "x").stderr


@pytest.mark.parametrize("command", ["replay", "tune"])
def test_a_bad_feature_setting_is_refused_before_anything_is_read(tmp_path, command):
    result = run(command, tmp_path / "absent", "--method", "all", "--set", "models.default.drop=user:histroy")
    assert "is not a group of features" in result.stderr


def test_the_served_prediction_is_a_row_too(tmp_path):
    models = models_of(write(tmp_path, served(lambda ad: 0.03 + 0.06 * (ad % 5))))
    assert models["incumbent"]["shown"] == models["default"]["shown"]
    assert models["incumbent"]["calibration"] == pytest.approx(1, abs=0.15)
    assert models["default"]["versus"]["incumbent"]["nrig_difference"] < 0


def test_an_incumbent_is_compared_only_where_it_gave_a_probability(tmp_path):
    write(tmp_path, served(lambda ad: {0: None, 1: 7.5, 2: -1}.get(ad, 0.15)))
    ads = [ad["ad_id"] for request in by_stream(LOG)[REQUESTS][360:] for ad in request["ads"]]
    absent, unusable = ads.count("a0"), ads.count("a1") + ads.count("a2")
    models, text = models_of(tmp_path), run("replay", tmp_path).stdout
    assert models["default"]["shown"] == len(ads)
    assert models["incumbent"]["shown"] == len(ads) - absent - unusable
    assert models["default"]["versus"]["incumbent"]["shown"] == models["incumbent"]["shown"]
    assert f"is ignored: {unusable}." in text
    assert "Relative to incumbent:" in text


def test_a_tuned_config_gives_the_tuned_weights_with_no_tuning(folder, compared, tmp_path):
    assert run("tune", folder, "--no-cuts", "--output", tmp_path / "tuned.toml").exit_code == 0
    again = models_of(folder, "--config", tmp_path / "tuned.toml")
    assert {name: (model["checksum"], model["log_loss"], model["tuned"]) for name, model in again.items()} == {
        name: (model["checksum"], model["log_loss"], []) for name, model in compared.items()
    }


def test_nothing_after_the_warm_up_changes_the_config(folder, tmp_path):
    assert run("tune", write(tmp_path, before(LOG, EPOCH_MS + 6 * HOUR_MS))).stdout == run("tune", folder).stdout != ""


def test_the_config_keeps_every_setting_but_the_secrets(folder, tmp_path):
    own = tmp_path / "own.toml"
    public = 'slots = [3]\njoin.label_window = "90m"\nsecurity.username = "me"\n[models.dislike]\ntargets = ["x"]\n'
    own.write_text(f'security.password = "hunter2"\nhttp.token = "hunter3"\n{public}')
    result = run("tune", folder, "--config", own, "--method", "pointwise")
    assert "hunter" not in result.output
    assert "Left out: security.password, http.token" in result.stderr
    written = tomllib.loads(result.stdout)
    assert written["models"].pop("pointwise").keys() >= {"learning_rate", "l2"}
    assert written["models"].pop("default") == {"bits": 14}
    assert written == tomllib.loads(public)

    assert "writes no secrets" in run("tune", folder, "--config", own, "--output", own).stderr
    assert load_settings(own).security.password == "hunter2"


def test_cuts_are_written_for_a_field_that_they_help_with_unless_the_user_has_decided(tmp_path):
    random, clicked = Random(0), {(each["request_id"], each["ad_id"]) for each in by_stream(LOG)[ENGAGEMENTS]}

    def priced(request):
        def cost(ad):
            is_cheap = random.random() < (0.8 if (request["request_id"], ad["ad_id"]) in clicked else 0.2)
            return 1000.3 - is_cheap + random.random()

        return request | {"ads": [ad | {"features": {"cost": cost(ad)}} for ad in request["ads"]]}

    write(tmp_path, [(stream, priced(event) if stream == REQUESTS else event) for stream, event in LOG])
    method = "--method", "default,pointwise"
    run("tune", tmp_path, *method, "--output", tmp_path / "tuned.toml")
    cuts = load_settings(tmp_path / "tuned.toml").models["default"].cuts
    assert pytest.approx(1000.3, abs=0.05) in cuts["ad.features.cost"]
    plain, cut = models_of(tmp_path, *method), models_of(tmp_path, "--config", tmp_path / "tuned.toml")
    assert all(cut[name]["nrig"] > plain[name]["nrig"] + 0.02 for name in plain)
    assert "cost" not in run("tune", tmp_path, "--no-cuts", *method).stdout
    flags = "--set", 'models.default.cuts={"ad.features.cost" = [7]}', "--set", "models.default.drop=context:*"
    own = run("tune", tmp_path, "--method", "default", *flags)
    assert tomllib.loads(own.stdout)["models"]["default"]["cuts"] == {"ad.features.cost": [7]}


def test_the_config_names_word_vectors_as_they_were_given(folder, tmp_path):
    (tmp_path / "words.txt").write_text("2 2\nt1 1 0\nt2 0 1\n")
    flags = "--method", "pointwise", "--set", f"models.default.word_vectors={tmp_path / 'words.txt'}"
    written = tomllib.loads(run("tune", folder, *flags).stdout)
    assert written["models"]["pointwise"]["word_vectors"] == str(tmp_path / "words.txt")


def test_a_warm_up_longer_than_the_log_tunes_on_all_of_it(folder):
    assert "learning_rate" in run("tune", folder, "--method", "pointwise", "--warmup", "52w").stdout


def test_tuning_needs_a_warm_up(folder):
    result = run("tune", folder, "--warmup", "0s")
    assert (result.exit_code, result.stdout) == (1, "")
