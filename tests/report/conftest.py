import pytest
from report.browser import chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as page:
        yield page
