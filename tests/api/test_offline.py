"""The Python API, where it needs no Kafka."""

import json
import subprocess
import sys
from datetime import date, datetime, timedelta

import msgspec
import pytest
from click.testing import CliRunner

import pipeline
from pipeline.api.encoding import to_json
from pipeline.api.errors import Lifetime
from pipeline.cli.main import main
from pipeline.storage.model_file import read_model


def test_importing_the_package_loads_none_of_it():
    code = "import sys, pipeline; print([name for name in sys.modules if name.startswith(('pipeline.', 'numpy'))])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_every_name_that_it_exports_is_there():
    assert [getattr(pipeline, name).__name__ for name in pipeline.__all__] == pipeline.__all__


def test_a_replay_gives_the_commands_figures_and_names_what_it_rejected(tmp_path):
    def pctr(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout

    pctr("simulate", tmp_path, "--requests", 4000)
    with (tmp_path / "impressions.jsonl").open("a") as file:
        file.write("{}\n")
    options = ["--method", "default,pointwise", "--warmup", "4d", "--sample-users", 0.9, "--since", "2026-01-06"]
    options += ["--skip", "2026-01-07..2026-01-08", "--save-model", tmp_path / "command.pctr"]
    printed = json.loads(pctr("replay", tmp_path, "--json", *options))
    result = pipeline.replay(
        tmp_path,
        methods=["default", "pointwise"],
        warmup=timedelta(days=4),
        sample_users=0.9,
        since="2026-01-06",
        skip=[(date(2026, 1, 7), 1_767_830_400_000)],
        save_model=tmp_path / "api.pctr",
    )

    plain = json.loads(msgspec.json.encode(result))
    assert (plain["events"], plain["instances"]) == (printed["events"], printed["instances"])
    assert plain["models"].keys() == printed["models"].keys()
    for name, model in plain["models"].items():
        assert model.items() <= printed["models"][name].items()
    assert result.models["default"].nrig is not None
    by_api, by_command = (read_model(tmp_path / name).manifest for name in ("api.pctr", "command.pctr"))
    assert (by_api.checksum, by_api.instance_filter) == (result.models["default"].checksum, by_command.instance_filter)
    (rejection,) = result.rejections
    assert "impressions.jsonl:" in rejection
    assert rejection.endswith("user_id is missing.")


def test_a_saved_model_may_not_replace_an_input(tmp_path):
    (tmp_path / "requests.jsonl").write_text("{}\n")
    with pytest.raises(pipeline.PctrError, match="is an input"):
        pipeline.replay(tmp_path, save_model=tmp_path / "requests.jsonl")


def test_other_libraries_kinds_of_time_and_text_are_written_as_the_plain_ones():
    stamp, name = type("Stamp", (datetime,), {}), type("Name", (str,), {})
    assert to_json({"at": stamp(2026, 1, 5), "id": name("u")}) == to_json({"at": datetime(2026, 1, 5), "id": "u"})


def test_what_needs_its_threads_refuses_to_work_after_a_fork(monkeypatch):
    lifetime = Lifetime("Scorer")
    lifetime.require_alive()
    monkeypatch.setattr("os.getpid", lambda: 0)
    with pytest.raises(pipeline.PctrError, match="before a fork"):
        lifetime.require_alive()


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda: pipeline.load_settings(overrides={"prefx": "a."}), "^overrides: prefx is not a setting"),
        (lambda: pipeline.replay("nowhere"), "nowhere is not a folder"),
        (lambda: pipeline.replay("nowhere", warmup="long"), '"long" is not a duration'),
        (lambda: pipeline.replay("nowhere", sample_users=10), "at most 1"),
        (lambda: pipeline.replay("nowhere", since="7d", warmup=5), '"5" is not a duration'),
        (lambda: pipeline.replay("nowhere", skip=[("1h", "2h")]), "1h is not before 2h"),
        (lambda: pipeline.replay("nowhere", skip=("2026-01-01", "2026-01-02")), "a list of pairs"),
        (lambda: pipeline.replay("nowhere", save_model="nowhere/model"), "nowhere/model: No such file"),
        (lambda: pipeline.Scorer.from_file("nowhere"), "nowhere: No such file"),
        (lambda: pipeline.Scorer.from_file(__file__), "is not a model file"),
    ],
)
def test_a_mistake_is_an_error_that_says_what_is_wrong(mistake, reason):
    with pytest.raises(pipeline.PctrError, match=reason):
        mistake()
