"""Where servers are named, and what is said when that goes wrong."""

import json
import re
import sys

import pytest

from turnlog import ConfigError
from turnlog.config import servers
from turnlog.events.content import describe


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(connect, use, rough, tmp_path, encoding):
    text = json.dumps({"mcpServers": {"rough": rough | {"type": "STDIO", "env": {"WHO": 7}}}}, indent=2)
    (path := tmp_path / "servers.json").write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert json.loads(use(connect({}, mcp_config=[path]), "mcp__rough__act", do="about"))[2] == "7"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ('{"mcpServers": {,}}', "line 1 column 17"),
        ('{"servers": {}}', '{"mcpServers"'),
        ('{"mcpServers": {"db": {"args": []}}}', "'db': it has no command"),
        ('{"mcpServers": {"db": {"type": "sse"}}}', "'db': it has no url"),
        ('{"mcpServers": {"db": {"command": "x", "args": "y"}}}', "`$.args`"),
    ],
)
def test_a_bad_file_is_an_error_with_its_name_and_the_cause(connect, tmp_path, text, cause):
    if text:
        (tmp_path / "servers.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"servers\.json.*{re.escape(cause)}"):
        connect({}, mcp_config=[tmp_path / "servers.json"]).run("go")


@pytest.mark.parametrize("strict", [False, True])
def test_the_projects_servers_are_used_unless_the_config_is_strict(connect, rough, tmp_path, strict):
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"found": rough}}))
    given = {"given": rough | {"disabled": True}}
    state = connect(given, setting_sources=["project"], strict_mcp_config=strict).configure()
    found = [] if strict else [{"name": "found", "status": "connected"}]
    assert state.config.inventory.value["mcp_servers"] == [*found, {"name": "given", "status": "disabled"}]


def test_references_are_filled_in_and_their_values_stay_out_of_the_log(connect, use, shop, site, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "open-sesame-123")
    headers = {"Authorization": "Bearer ${SHOP_TOKEN}", "X-Region": "${REGION:-eu}"}
    session = connect({"shop": shop | {"headers": headers}, "typo": {"command": "${SHOP_TOKEN}"}})
    use(session, "mcp__shop__price", item="tea")
    assert (site.headers[-1]["authorization"], site.headers[-1]["x-region"]) == ("Bearer open-sesame-123", "eu")
    logged = json.dumps(describe(tuple(session.events())))
    assert "No such file or directory: '[masked]'" in logged
    assert "open-sesame" not in logged


def test_each_server_that_cannot_start_says_why(connect, shop, site):
    site.intercept = lambda _: 401
    causes = {
        "${ANTHROPIC_API_KEY} is not set, or holds a model credential": {
            "command": "x",
            "args": ["${ANTHROPIC_API_KEY}"],
        },
        "its type is 'ws'": shop | {"type": "ws"},
        "no SDK client is attached": {"type": "sdk"},
        "HTTP 401": shop,
        "HTTP 404": {"type": "sse", "url": f"{site.url}/elsewhere"},
    }
    state = connect({str(number): entry for number, entry in enumerate(causes.values())}).configure()
    for cause, warning in zip(causes, state.config.inventory.value["warnings"], strict=True):
        assert cause in warning


def test_without_the_extra_the_error_says_how_to_get_it(connect, rough, monkeypatch):
    monkeypatch.setattr(servers, "_imported", False)
    monkeypatch.delitem(sys.modules, "turnlog.tools.mcp.tools", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=re.escape("pip install '.[mcp]'")):
        connect({"rough": rough}).run("go")
