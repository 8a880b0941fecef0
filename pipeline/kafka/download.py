"""Finds Java, and fetches Apache Kafka from Maven Central the first time it is needed."""

import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

from pipeline.errors import PctrError

KAFKA_VERSION = "4.4.0"

_ARTIFACTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:2.0.20+org.slf4j:slf4j-api:2.0.20"
_OLDEST_JAVA = 25
_GET_JAVA = f"Install Java {_OLDEST_JAVA} or later (such as Temurin, from adoptium.net), or point JAVA_HOME at one"

log = logging.getLogger(__name__)


def find_java() -> str:
    """Returns the first Java that is new enough, trying JAVA_HOME's and then the one on the path."""
    home = os.environ.get("JAVA_HOME")
    found = "none was found"
    for java in filter(None, (home and shutil.which(Path(home, "bin", "java")), shutil.which("java"))):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace").stderr
        # Java 8 calls itself 1.8.
        version = re.search(r'version "(?:1\.)?(\d+)', banner)
        if version and int(version[1]) >= _OLDEST_JAVA:
            return str(Path(java).absolute())
        found = f"{java} is Java {version[1]}" if version else f"{java} does not run"
    raise PctrError(f"The local Kafka needs Java, and {found}. {_GET_JAVA}.")


def kafka_jars() -> Path:
    """Returns the folder of Kafka's jars. It appears whole or not at all, so once it exists no network is needed."""
    folder = platformdirs.user_cache_path("pctr") / f"kafka-{KAFKA_VERSION}"
    if folder.is_dir():
        return folder
    log.info("Fetching Apache Kafka %s (45 MB, once) into %s", KAFKA_VERSION, folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch, "staged")
        staged.mkdir()
        for jar in _download(Path(scratch)):
            shutil.copy(jar, staged)
        try:
            staged.rename(folder)
        except OSError:
            # Another process may have fetched it meanwhile.
            if not folder.is_dir():
                raise
    return folder


def _download(scratch: Path) -> list[Path]:
    from jgo.env import EnvironmentBuilder
    from jgo.maven import MavenContext

    # In ~/.m2, jgo would take an interrupted download for a whole one ever after.
    builder = EnvironmentBuilder(MavenContext(repo_cache=scratch / "repository"), cache_dir=scratch / "environments")
    try:
        jars: list[Path] = builder.from_endpoint(_ARTIFACTS).all_jars
    # jgo has no error type of its own: it lets through those of requests, the XML parser and zipfile.
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise PctrError(
            f"Could not fetch Apache Kafka {KAFKA_VERSION} from Maven Central ({cause}). "
            "Check the network and HTTPS_PROXY, then try again."
        ) from None
    return jars
