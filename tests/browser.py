"""Drives a report in the system's chromium, with real pointer and key events."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(chromium):
    """Any script error or request beyond the file itself fails the test."""
    context, faults = chromium.new_context(offline=True), []

    def opened(folder, width=1300, height=1500):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url))
        page.goto((folder / "report.html").as_uri())
        return Viewer(page).settled()

    yield opened
    context.close()
    assert not faults


class Viewer:
    def __init__(self, page):
        self.page = page

    def settled(self):
        self.page.wait_for_selector("#stage[aria-busy=false]", state="attached")
        return self

    def choose(self, case):
        self.page.select_option("#case", label=case)
        self.settled()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()
        self.settled()

    def canvas(self, title):
        return self.page.get_by_role("img", name=title, exact=True)

    def point(self, title, across, down):
        """Move the mouse to these fractions of a panel."""
        self.canvas(title).scroll_into_view_if_needed()
        box = self.canvas(title).bounding_box()
        self.page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])

    def drag(self, title, start, end):
        self.point(title, *start)
        self.page.mouse.down()
        self.point(title, *end)
        self.page.mouse.up()

    def voxel(self):
        return tuple(map(int, re.findall(r"\d+", self.page.text_content("#pointer"))))

    def values(self):
        """What each panel reads under the pointer, by its title."""
        titles, texts = (self.page.locator(f".panels {tag}").all_text_contents() for tag in ("b", "output"))
        return {title: float(text.removesuffix(" HU")) for title, text in zip(titles, texts, strict=True)}

    def grey(self, title):
        """A panel's pixels, without the pointer's mark."""
        self.page.mouse.move(0, 0)
        encoded = self.canvas(title).evaluate("canvas => canvas.toDataURL()").partition(",")[2]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("L"))

    def download(self, selector):
        with self.page.expect_download() as started:
            self.page.click(selector)
        return started.value.path()
