"""Real Chromium, where it is installed."""

import os
import shutil
from contextlib import contextmanager

import pytest

QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"


@contextmanager
def chromium():
    browser, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*QUIET.split(), *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        yield Page(window)


class Page:
    def __init__(self, window):
        self.window = window
        self.run = window.execute_script

    def open(self, url):
        self.window.get("about:blank")
        self.complaints()
        self.window.get(url)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)", selector)

    def text(self, selector="main"):
        return "\n".join(self.texts(selector))

    def element(self, selector, text="", index=0):
        find = "return [...document.querySelectorAll(arguments[0])].filter(n => n.textContent.includes(arguments[1]))"
        return self.run(find, selector, text)[index]

    def press(self, *keys):
        self.window.switch_to.active_element.send_keys(*keys)

    def open_everything(self):
        """Each disclosure, and those inside it."""
        self.window.execute_async_script("""
            for (let shut; (shut = document.querySelectorAll("details:not([open])")).length; ) {
                await Promise.all([...shut].map(node => new Promise(opened => {
                    node.addEventListener("toggle", opened);
                    node.open = true;
                })));
            }
            arguments[0]();
        """)

    def complaints(self):
        """Errors in scripts, and whatever the page's policy had to block."""
        return [entry["message"] for entry in self.window.get_log("browser")]
