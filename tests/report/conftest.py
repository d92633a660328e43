import pytest
from report import browser as browsers


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def window(request):
    with getattr(browsers, request.param)() as page:
        yield page


@pytest.fixture
def browser(window):
    window.resize(1280, 800)
    yield window
    window.open("about:blank")
