import os
import signal
from contextlib import ExitStack

import pytest


def pytest_configure():
    """A shell's `&` and `nohup` make these ignored, and the processes that tests send them to would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def sealed_environment(monkeypatch, tmp_path_factory):
    """No test sees the machine's keys, endpoints, proxies or settings."""
    for name in list(os.environ):
        if (
            name.startswith(("ANTHROPIC_", "CLAUDE", "TURNLOG_", "XDG_", "AWS_", "GOOGLE_", "OTEL_"))
            or "proxy" in name.lower()
        ):
            monkeypatch.delenv(name)
    for name in ("MAX_THINKING_TOKENS", "DISABLE_PROMPT_CACHING", "CLOUD_ML_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # so that no credential chain asks a metadata service
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # child processes would compile everything anew
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TURNLOG_MANAGED_DIR", str(home / "managed"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")


@pytest.fixture
def serve(sealed_environment, monkeypatch):
    """Starts a scripted API and points this process and its children at it."""
    from turnlog.testing import ScriptedAPI

    with ExitStack() as stack:

        def start(script=(), **options):
            server = stack.enter_context(ScriptedAPI(script if callable(script) else list(script), **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture
def api(serve):
    """A scripted API that signs thinking. A test that uses it fails if any request was invalid."""
    server = serve(think=True)
    yield server
    assert [request.error for request in server.refused] == []


@pytest.fixture
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("state") / "store"


@pytest.fixture
def make_engine(store, tmp_path):
    """Opens an engine on the test's store, working in `tmp_path`, with waits between retries of a millisecond."""
    from turnlog import Engine

    with ExitStack() as stack:

        def make(**options):
            engine = Engine(
                **{"store": store, "cwd": tmp_path, "retry_base_s": 0.001, "slash_commands": True} | options
            )
            stack.callback(engine.close, 0)
            return engine

        yield make
