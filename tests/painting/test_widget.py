"""The widget in a real JupyterLab, in headless Chromium."""

import contextlib
import io
import json
import math
import os
import re
import secrets
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

QUIET = "gpu quic background-networking component-update sync"
CELL = """import pottics_dask
painter = pottics_dask.paint("photos", labels="labels", classes=["light", "dark"])
painter"""
AMBER, BLUE = (0xFF, 0xB0, 0x00), (0x1E, 0x88, 0xE5)  # the first two classes' colours


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.25)
    return result


@contextlib.contextmanager
def jupyter_lab(directory, cell):
    """A page that shows a notebook of one cell, served on loopback."""
    import nbformat
    from playwright.sync_api import sync_playwright

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)], metadata=kernel),
        directory / "n.ipynb",
    )
    home, token = directory / ".jupyter", secrets.token_hex()
    own = {f"JUPYTER_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    (settings := home / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension").mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    environment = os.environ | own | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(home)}
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert browser, "Install Chromium, or set CHROMIUM to its path."
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=directory, env=environment)
    try:
        text = wait_until(lambda: "".join(path.read_text() for path in home.glob("RUNTIME/jpserver-*.json")))
        with sync_playwright() as playwright:
            flags = [f"--disable-{name}" for name in QUIET.split()]
            page = playwright.chromium.launch(executable_path=browser, args=flags).new_page()
            page.set_viewport_size({"width": 1180, "height": 940})
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{json.loads(text)['port']}/doc/tree/n.ipynb?token={token}")
            yield page
    finally:
        server.terminate()
        server.wait()


class Widget:
    """Places on the image are shares of its width and height. The image must be square."""

    SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"

    def __init__(self, page):
        self.page, self.root = page, page.locator(".pottics-painter")

    def run_cell(self):
        self.page.wait_for_function(f"{self.SESSION}?.kernelDisplayStatus === 'idle'")
        self.page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        self.root.locator(".classes button").first.wait_for()
        self.root.scroll_into_view_if_needed()

    def restart_kernel(self):
        self.page.evaluate(f"{self.SESSION}.restartKernel()")

    def point(self, x, y):
        box = self.root.locator("canvas").bounding_box()
        side = 0.98 * min(box["width"], box["height"])
        return box["x"] + box["width"] / 2 + (x - 0.5) * side, box["y"] + box["height"] / 2 + (y - 0.5) * side

    def drag(self, first, *rest):
        self.page.mouse.move(*self.point(*first))
        self.page.mouse.down()
        for place in rest:
            self.page.mouse.move(*self.point(*place), steps=3)
        self.page.mouse.up()
        self.page.mouse.move(0, 0)

    @property
    def status(self):
        return self.root.locator(".status").inner_text()

    @property
    def selected_class(self):
        return self.root.locator(".classes [aria-pressed=true] .name").inner_text()

    def read_pointer_position(self):
        """Move the pointer to the middle of the view, and return its x and y on the image."""
        self.page.mouse.move(*self.point(0.4, 0.4))
        self.page.mouse.move(*self.point(0.5, 0.5))
        return tuple(map(int, re.findall(r"\d+", self.root.locator(".place").inner_text())))

    def colour(self, x, y):
        clip = dict(zip("xy", self.point(x, y), strict=True)) | {"width": 1, "height": 1}
        return Image.open(io.BytesIO(self.page.screenshot(clip=clip))).getpixel((0, 0))[:3]

    def tint(self, x, y):
        """Over a grey image: 1 for amber, -1 for blue, 0 for none."""
        red, _, blue = self.colour(x, y)
        return int(np.sign(red - blue))


@pytest.mark.slow
def test_paint_undo_and_find_the_strokes_after_a_restart(tmp_path):
    (tmp_path / "photos").mkdir()
    grey = np.random.default_rng(0).integers(40, size=(200, 200)) + np.repeat([180, 30], 100)
    Image.fromarray(grey.astype(np.uint8)).save(tmp_path / "photos/a.png")
    Image.fromarray(grey.T.astype(np.uint8)).save(tmp_path / "photos/b.png")

    def saved(x, y):
        return Image.open(tmp_path / "labels/masks/a.png").getpixel((x, y))

    with jupyter_lab(tmp_path, CELL) as page:
        widget, requests, errors = Widget(page), [], []
        page.on("request", lambda request: requests.append(request.url))
        widget.run_cell()
        page.on("pageerror", lambda error: errors.append(error))
        wait_until(lambda: widget.colour(0.2, 0.8)[0] > 170)
        assert widget.tint(0.2, 0.8) == 0
        page.mouse.click(*widget.point(0.5, 0.9))  # only focuses the widget

        widget.drag((0.1, 0.2), (0.4, 0.4))
        page.keyboard.press("2")
        widget.drag((0.6, 0.2), (0.9, 0.4))
        wait_until(lambda: (widget.tint(0.2, 0.8), widget.tint(0.8, 0.8)) == (1, -1))
        assert (saved(50, 60), saved(150, 60), saved(50, 160)) == (1, 2, 0)
        assert saved(100, 180) == 0

        widget.drag((0.1, 0.6), (0.3, 0.6))  # a mistake
        wait_until(lambda: saved(40, 120) == 2 and widget.colour(0.2, 0.6) == BLUE)
        page.mouse.move(*widget.point(0.9, 0.1))
        for _ in range(3):
            page.mouse.wheel(0, -300)  # which puts the mistake off the screen
        wait_until(lambda: widget.read_pointer_position()[0] > 150)
        page.keyboard.press("Control+z")
        wait_until(lambda: saved(40, 120) == 0 and math.dist(widget.read_pointer_position(), (40, 120)) < 3)
        page.keyboard.press("f")
        wait_until(lambda: widget.tint(0.2, 0.6) == 1)

        page.keyboard.press("a")
        page.keyboard.type("<b>x</b>")
        page.mouse.click(*widget.point(0.5, 0.05))  # without Enter
        wait_until(lambda: saved(100, 10) == 3 and widget.selected_class == "<b>x</b>")
        page.keyboard.press("z")
        page.keyboard.press("1")
        page.keyboard.press("r")
        page.keyboard.type("bright")
        widget.root.locator(".classes button").nth(1).click(delay=500)  # the reply arrives during the click
        wait_until(lambda: widget.root.locator(".name").all_inner_texts() == ["bright", "dark", "<b>x</b>"])
        assert widget.selected_class == "dark"

        notebook = (tmp_path / "n.ipynb").read_text()
        page.keyboard.press("Control+s")
        wait_until(lambda: (tmp_path / "n.ipynb").read_text() != notebook, timeout=30)  # before any autosave
        for key in "ddxm":
            page.keyboard.press(key)
        page.keyboard.press("ArrowRight")
        wait_until(lambda: (widget.tint(0.8, 0.1), widget.tint(0.2, 0.9)) == (1, -1))
        assert page.locator(".jp-CodeCell").count() == 1 and not errors  # JupyterLab took none of the keys

        wait_until(lambda: widget.status == "Up to date")
        change_view = """root => {
            root.querySelector("[aria-label='White point']").dispatchEvent(new Event("input"));
            return root.querySelector(".status").textContent;
        }"""
        assert widget.root.evaluate(change_view) == "Loading"
        wait_until(lambda: widget.status == "Up to date")

        widget.restart_kernel()
        wait_until(lambda: "Run the cell again" in widget.status)
        widget.run_cell()
        wait_until(lambda: (widget.colour(0.25, 0.3), widget.colour(0.75, 0.3)) == (AMBER, BLUE))
        wait_until(lambda: (widget.tint(0.2, 0.6), widget.tint(0.8, 0.8)) == (1, -1))
        assert widget.root.locator(".name").last.inner_text() == "<b>x</b>"
        assert widget.root.locator("b").count() == 0 and widget.root.locator(".error").inner_text() == ""
        assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []
