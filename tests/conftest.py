import pytest

pytest.register_assert_rewrite("tests.driver", "tests.timeline")


@pytest.fixture
def timeline():
    # Imported here, so that tests with no use for the kernels do not load them.
    from tests.timeline import Timeline

    return Timeline()
