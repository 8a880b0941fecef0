"""A model's setting either has an effect, or is refused."""

import socket

import pytest
from click.testing import CliRunner

import pipeline
from pipeline.cli.main import main
from pipeline.config.loading import load_settings
from pipeline.errors import PctrError
from pipeline.model.methods import METHODS, PARAMETERS, Hyperparameters
from pipeline.model.unread_settings import require_all_read, settings_read_by

VALUES = dict.fromkeys(PARAMETERS, ("0.125", "0.25")) | {"pseudo_window": ("1s", "2s"), "pairing": ("both", "on_click")}
RATE = "models.default.learning_rate"


def settings_for(method, key, value):
    return load_settings(flags={"models.mine.method": method, f"models.mine.{key}": value}, environment={})


@pytest.mark.parametrize("method", METHODS)
def test_what_is_accepted_reaches_the_learner_and_the_rest_is_refused(method):
    for key, values in VALUES.items():
        first, second = (settings_for(method, key, value) for value in values)
        if key in settings_read_by(method):
            require_all_read(first)
            assert Hyperparameters.of(first, "mine") != Hyperparameters.of(second, "mine")
        else:
            with pytest.raises(PctrError, match=f"^models.mine.{key} would have no effect"):
                require_all_read(first)
    assert set(METHODS[method].tunable) <= settings_read_by(method)


def test_a_method_reads_the_settings_of_pairs_only_if_it_learns_from_them():
    pairs = {"pairing", "pair_weight", "pseudo_weight", "pseudo_window"}
    assert pairs & settings_read_by("pointwise") == set()
    assert pairs & settings_read_by("combined") == {"pairing", "pair_weight"}
    assert pairs <= settings_read_by("pseudo")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"replay nowhere --set {RATE}=0.1", f'{RATE} would have no effect: the method "default" does not read it.'),
        (f"replay nowhere --method all --set {RATE}=0.1", "pointwise, pairwise, combined, pseudo"),
        (f"tune nowhere --set {RATE}=0.1", RATE),
        (f"ablate nowhere --set {RATE}=0.1", RATE),
        (f"simulate-experiment --set {RATE}=0.1", RATE),
        (f"run --bootstrap-servers {{silent}} --set {RATE}=0.1", RATE),
        ("replay nowhere --set models.pointwise.pair_weight=3", "models.pointwise.pair_weight would"),
        ("sweep nowhere --method pointwise --vary pairing=both,on_click", "pairing has no effect on pointwise"),
        (f"sweep nowhere --set models.default.method=pointwise --set {RATE}=0.1 --vary method=default,pseudo", RATE),
    ],
)
def test_a_command_refuses_it_before_reading_any_event(command, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = CliRunner().invoke(main, command.format(silent=f"127.0.0.1:{silent.getsockname()[1]}").split())
    assert (result.exit_code, said in result.stderr) == (1, True), result.output


def test_so_does_a_replay_from_python():
    with pytest.raises(PctrError, match=RATE):
        pipeline.replay("nowhere", pipeline.load_settings(overrides={RATE: 0.1}))
