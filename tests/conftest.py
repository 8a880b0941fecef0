import os

import pytest

pytest.register_assert_rewrite("tests.support.driver", "tests.support.timeline")
pytest_plugins = ["tests.support.programs", "tests.support.parallel", "tests.support.kafka_fixtures"]

# The idle threads of OpenBLAS and OpenMP spin, on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def timeline():
    # Imported here, so that tests with no use for the kernels do not load them.
    from tests.support.timeline import Timeline

    return Timeline()


@pytest.fixture(autouse=True, scope="session")
def without_the_developers_own_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PCTR_")]:
            patch.delenv(name)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that use a shared broker or browser. A file that starts its own marks itself."""
    for item in items:
        if {"kafka_address", "secured", "browser"} & set(item.fixturenames):
            item.add_marker("live")
