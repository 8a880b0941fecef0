"""Programs that some tests need, and that the README does not ask for.

Such a test is skipped where the program is missing. CI passes `--no-skips`, since there a skip would go unnoticed.
"""

import shutil

import pytest


def require(*names):
    """The path of the first of these names for one program that is installed. Skips the test if none is."""
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"It needs {' or '.join(names)} on PATH.", allow_module_level=True)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would be skipped.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)


def _judged(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason} With --no-skips, that is a failure."
    return report
