import os

import pytest


@pytest.fixture(autouse=True)
def sealed_environment(monkeypatch, tmp_path_factory):
    """No test sees the machine's keys, endpoints, proxies or settings."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE", "TURNLOG_", "XDG_", "AWS_", "GOOGLE_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
