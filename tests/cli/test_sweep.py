import pytest

from tests.support.studies import by_device, json_of, output_of, pctr, write_log

METRICS = "nrig", "rig", "auc", "log_loss", "calibration", "shown", "clicks"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), 1500, by_device)


def replayed(folder, model, *flags):
    row = json_of("replay", folder, *flags)["models"][model]
    return {metric: row[metric] for metric in METRICS}


def test_with_no_setting_named_it_varies_the_pair_weight_and_the_pseudo_window(folder):
    weights, windows = json_of("sweep", folder, "--set", "join.pseudo_window=3h")["sweeps"]
    assert (weights["setting"], windows["setting"]) == ("pair_weight", "pseudo_window")
    assert [point["value"] for point in weights["points"]] == ["0", "0.01", "0.1", "0.3", "1", "3", "10", "20"]
    assert [point["value"] for point in windows["points"]] == ["1m", "5m", "30m", "2h", "3h"]
    assert not weights["joins_again"]
    assert not windows["joins_again"]


@pytest.mark.parametrize(
    ("setting", "values", "as_set", "joins_again"),
    [
        ("pair_weight", ["0", "20"], "models.default.pair_weight", False),
        ("drop", ["[]", "[context:*,user:*]"], "models.default.drop", False),
        ("join.label_window", ["30s", "8h"], "join.label_window", True),
        ("label-window", ["30s", "1m"], "join.label_window", True),
        ("pseudo_window", ["8h", "2d"], "join.pseudo_window", True),
        ("targets", ["click", "dismiss"], "models.default.targets", True),
    ],
)
def test_each_point_is_what_a_replay_with_that_value_gives(folder, setting, values, as_set, joins_again):
    (sweep,) = json_of("sweep", folder, "--vary", f"{setting}={','.join(values)}")["sweeps"]
    found = [point["models"]["default"] for point in sweep["points"]]
    assert found == [replayed(folder, "default", "--set", f"{as_set}={value}") for value in values]
    assert found[0] != found[1]
    assert sweep["joins_again"] == joins_again


def test_a_published_method_is_tuned_around_the_value_and_one_without_the_setting_is_left_alone(folder):
    methods = "--method", "combined,pointwise"
    (sweep,) = json_of("sweep", folder, *methods, "--vary", "pair_weight=0.1,20")["sweeps"]
    light, heavy = sweep["points"]
    fixed = "--set", "models.combined.pair_weight=20", "--set", "models.combined.bits=14"
    assert heavy["models"] == {model: replayed(folder, model, *methods, *fixed) for model in ("combined", "pointwise")}
    assert heavy["parameters"]["combined"]["learning_rate"] < light["parameters"]["combined"]["learning_rate"]
    assert sweep["unaffected"] == ["pointwise"]


def test_word_vectors_can_be_tried_against_none(tmp_path):
    def decorate(request, random):
        request["user"]["interests"] = [random.choice(["coffee", "music"])]
        for ad in request["ads"]:
            ad["text"] = random.choice(["tea", "jazz"])

    write_log(tmp_path, 300, by_device, decorate=decorate)
    (vectors := tmp_path / "words.txt").write_text("4 2\ncoffee 1 0\ntea 1 0\nmusic 0 1\njazz 0 1\n")
    (sweep,) = json_of("sweep", tmp_path, "--vary", f"word_vectors=unset,{vectors}")["sweeps"]
    without, using = (point["models"]["default"] for point in sweep["points"])
    assert without == replayed(tmp_path, "default")
    assert without != using == replayed(tmp_path, "default", "--set", f"models.default.word_vectors={vectors}")


def test_the_table_has_a_line_for_each_value(folder):
    header, *lines = output_of("sweep", folder, "--vary", "pair_weight=0,3").splitlines()
    assert header.split()[:2] == ["pair_weight", "NRIG"]
    assert [line.split()[:2] for line in lines] == [["default", "0"], ["default", "3"]]
    assert lines[1].split()[2] == f"{replayed(folder, 'default', '--set', 'models.default.pair_weight=3')['nrig']:.4f}"


def test_a_replay_can_sweep_and_ablate_as_the_commands_do(folder):
    together = json_of("replay", folder, "--sweep", "pair_weight=0,3", "--ablate")
    assert together["sweeps"] == json_of("sweep", folder, "--vary", "pair_weight=0,3")["sweeps"]
    assert together["ablations"] == json_of("ablate", folder)["ablations"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--vary", "pair_wieght=1"], "Did you mean models.default.pair_weight?"),
        (["--vary", "pair_weight=1,-1"], ">= 0"),
        (["--vary", "pseudo_window=soon"], "not a duration"),
        (["--vary", "drop=[],[user:histry]"], "Did you mean 'user:history'?"),
        (["--vary", "bits"], "gives no values"),
        (["--vary", "http.port=1,2"], "no effect on a prediction"),
        (["--vary", "l2=0,0.1"], "no effect on default"),
        (["--method", "pointwise"], "No pairs are learned by pointwise"),
        (["--set", "models.default.pseudo_window=2h", "--vary", "join.pseudo_window=1h"], "longer than"),
        (["--report", "no/such/folder/report.html"], "No such file"),
    ],
)
def test_a_mistake_is_one_line_before_the_log_is_read(tmp_path, flags, complaint):
    result = pctr("sweep", tmp_path / "not there", *flags)
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert complaint in result.stderr
