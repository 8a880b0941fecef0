"""Takes the picture of the dashboard that the docs show: `python -m tools.screenshot`.

It runs `pctr demo`, unless it is given the address of a worker. It needs Chromium on PATH.
"""

import argparse
import io
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from pipeline.system.processes import spawn, stop
from tools.harness import PCTR, wait_for

WINDOW = {"width": 1240, "height": 900}


def start_demo(stack):
    log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "demo.log"
    with log.open("w") as output:
        demo = spawn([*PCTR, "demo"], stdout=output, stderr=subprocess.STDOUT)
    stack.callback(stop, [demo], 60)

    def address():
        printed = log.read_text()
        assert demo.poll() is None, printed
        return re.search(r"http://[\d.]+:\d+", printed)

    return wait_for(address, "the demo", timeout_s=600, every_s=0.5)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="a worker that is running already")
    parser.add_argument("--seconds", type=float, default=130, help="how long to watch before the picture is taken")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/dashboard.png")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.url or start_demo(stack)
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=WINDOW, device_scale_factor=1.5)
        page.goto(url)
        page.wait_for_timeout(1000 * options.seconds)
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    # A palette makes the file much smaller.
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(
        options.output, optimize=True
    )
    print(f"{options.output}: {options.output.stat().st_size // 1000} KB")


if __name__ == "__main__":
    main()
