"""One real Kafka for all the live tests, each of which gets topics of its own."""

import pytest

from tests.support.brokers import any_kafka, fresh_prefix, scratch_settings
from tests.support.parallel import shared_address
from tests.support.secured import secured_kafka


@pytest.fixture(scope="session")
def kafka_address(pytestconfig):
    if address := shared_address(pytestconfig):
        yield address
    else:
        with any_kafka() as address:
            yield address


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A second broker. `secured.settings(mode, prefix)` connects to it in each of `tests.support.secured.MODES`."""
    with secured_kafka(tmp_path_factory.mktemp("secured")) as kafka:
        yield kafka


@pytest.fixture
def prefix():
    """For the second broker."""
    return fresh_prefix()


@pytest.fixture
def settings(kafka_address, tmp_path):
    """Settings for topics that do not exist yet."""
    with scratch_settings(kafka_address, state_dir=str(tmp_path / "state")) as settings:
        yield settings
