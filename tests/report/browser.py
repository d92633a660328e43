"""Real Chromium and Firefox, where they are installed."""

import os
import shutil
from contextlib import contextmanager

import pytest
from support import eventually

ENTER, TAB = "\ue007", "\ue004"  # as WebDriver writes these keys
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
    options.enable_bidi = True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*QUIET.split(), *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        yield Page(window, lambda: [entry["message"] for entry in window.get_log("browser")])


@contextmanager
def firefox():
    browser = shutil.which("firefox-esr") or shutil.which("firefox")
    driver = os.environ.get("GECKODRIVER") or shutil.which("geckodriver")
    if not (browser and driver):
        pytest.skip("needs firefox on PATH, and geckodriver there or in GECKODRIVER")
    webdriver = pytest.importorskip("selenium.webdriver")
    options, errors = webdriver.FirefoxOptions(), []
    options.binary_location, options.enable_bidi = browser, True
    options.add_argument("-headless")
    options.set_preference("fission.autostart", False)  # a process for each site makes each page slow to open
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as window:
        window.script.add_javascript_error_handler(errors.append)
        yield Page(window, lambda: [errors.pop().text for _ in range(len(errors))])


class Page:
    def __init__(self, window, complaints):
        """`complaints` gives the errors in scripts since it was last called, and what the page's policy blocked."""
        self.window, self.complaints = window, complaints
        self.run = window.execute_script

    def open(self, url):
        self.window.get("about:blank")
        self.complaints()
        self.window.get(url)

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self.window.browsing_context.set_viewport(context=self.window.current_window_handle, viewport=size)

    def sign_in(self, url, token):
        self.open(url)
        self.press(token, ENTER)
        self.until("nav")

    def until(self, selector, text=""):
        """Waits for an element that has this text, and returns it."""
        find = "return [...document.querySelectorAll(arguments[0])].find(n => n.textContent.includes(arguments[1]))"
        return eventually(lambda: self.run(find, selector, text))

    def in_view(self, element):
        """Whether its middle can be seen and clicked, with no scrolling."""
        script = """
            const box = arguments[0].getBoundingClientRect();
            return arguments[0].contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
        """
        return self.run(script, element)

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
        self.run("""return (async () => {
            for (let shut; (shut = document.querySelectorAll("details:not([open])")).length; ) {
                await Promise.all([...shut].map(node => new Promise(opened => {
                    node.addEventListener("toggle", opened);
                    node.open = true;
                })));
            }
        })()""")
