"""Starts the system's Chromium, headless, for the tests of pages."""

from contextlib import contextmanager

from tests.support.programs import require


@contextmanager
def chromium():
    """Skips the test if there is none."""
    from playwright.sync_api import sync_playwright

    path = require("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser
