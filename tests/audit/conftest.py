import pytest
from audit.scenes import OPTIONS, shop
from store_support import record_what_is_sealed

from turnlog import open_log


@pytest.fixture(autouse=True)
def sealed(monkeypatch):
    record_what_is_sealed(monkeypatch)


@pytest.fixture
def log(store):
    with open_log(store) as opened:
        yield opened


@pytest.fixture
def other_log(tmp_path_factory):
    with open_log(tmp_path_factory.mktemp("other") / "store") as opened:
        yield opened


@pytest.fixture
def engine(make_engine):
    return make_engine(**OPTIONS)


@pytest.fixture
def session(api, engine):
    """The session "shop", at rest."""
    return shop(api, engine)
