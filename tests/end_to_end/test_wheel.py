"""pctr as a user has it: installed from a wheel, with no checkout in sight."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
import zipfile

import psutil
import pytest

from pipeline.config.settings import ROLES
from pipeline.system.processes import spawn
from tests.support.commands import call, fetch
from tests.support.manual import ROOT
from tools.harness import is_alive, output

pytestmark = pytest.mark.live

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
PACKAGES = {"pipeline": "pipeline", "topics": "pctr_topics"}
UNCOMPILED = """
import importlib, pkgutil, numba, pipeline
from pipeline.cli.main import main

main(["compile"], standalone_mode=False)
for _, name, _ in pkgutil.walk_packages(pipeline.__path__, "pipeline."):
    for value in () if name.endswith("__main__") else vars(importlib.import_module(name)).values():
        if numba.extending.is_jitted(value) and value.stats.cache_path and not value.signatures:
            print("uncompiled", value.__module__)
"""


def elsewhere():
    return {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since setuptools leaves folders behind, and would put their stale files in the next wheel."""
    source = tmp_path_factory.mktemp("source")
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / file, source)
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", source, source], env=elsewhere(), check=True)
    return next(source.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The programs of a new environment. It borrows this one's libraries, but not its way to the checkout."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    subprocess.run([*PIP, "--python", folder, "install", "--no-deps", wheel], env=elsewhere(), check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("platlib"))
    where = [folder / "bin" / "python", "-c", "import pipeline, pctr_topics; print(pipeline, pctr_topics)"]
    assert subprocess.check_output(where, cwd=folder, env=elsewhere(), text=True).count(str(packages)) == 2
    return folder / "bin"


def test_the_wheel_holds_every_file_of_the_packages_and_the_licence(wheel):
    wanted = {
        f"{package}/{file.relative_to(ROOT / folder)}"
        for folder, package in PACKAGES.items()
        for file in (ROOT / folder).rglob("[!.]*")
        if file.is_file() and file.parent.name != "__pycache__"
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name for name in names if ".dist-info/" not in name} == wanted
    assert any(name.endswith("/licenses/LICENSE") for name in names)


def test_compile_covers_workers_and_replays_and_another_install_finds_them_compiled(installed, tmp_path):
    output("compile")
    environment = elsewhere() | {"NUMBA_DEBUG_CACHE": "1"}
    shown = subprocess.check_output([installed / "python", "-c", UNCOMPILED], cwd=tmp_path, env=environment, text=True)
    assert "data loaded" in shown
    assert "data saved" not in shown
    assert str(installed.parent) not in shown
    # No worker calls these: they are for exports, `pctr validate`, and `pctr explain` with word vectors.
    left = {"evaluation.exports", "evaluation.validation", "features.similarity"}
    assert set(re.findall(r"uncompiled pipeline\.(\w+\.?\w*)", shown)) == left


def test_the_demo_learns_answers_its_curl_line_and_cleans_up_after_ctrl_c(installed, tmp_path):
    environment = elsewhere() | {"TMPDIR": str(tmp_path)}
    command = [installed / "pctr", "demo", "--port", "0", "--seconds", "120"]
    with spawn(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url, body = next(
                filter(None, (re.match(r"curl -s (\S+) -d '(.*)'", line) for line in demo.stdout))
            ).groups()
            scores = (re.search(r"NRIG (\S+)  AUC (\S+)", line) for line in demo.stdout if "n/a" not in line)
            assert any(float(found[1]) > 0.03 and float(found[2]) > 0.55 for found in scores if found)
            status, answer = call(url, body.encode())
            assert (status, len(answer["ads"])) == (200, 2)
            assert answer["version"] > 0
            _, sale = call(url.replace("score", "auction"), body.encode())
            assert (sale["arm"], len(sale["winners"])) == ("half-random", 2)
            assert b"<title>" in fetch(url.removesuffix("v1/score"))[1]
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    assert len(children) == len([*ROLES, "http", "fork server", "kafka"])
    assert not any(map(is_alive, children))
    assert list(tmp_path.glob("pctr*")) == []
