"""Where servers are named, and what is said when that goes wrong."""

import json
import re
import sys

import pytest

from turnlog import ConfigError
from turnlog.config import servers
from turnlog.events.content import describe
from turnlog.testing import call
from turnlog.tools.mcp import credentials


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
    state = connect(given, setting_sources=["project"], trust_project=True, strict_mcp_config=strict).configure()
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


@pytest.mark.parametrize("found", [False, True])
def test_a_bad_entry_in_a_file_costs_only_its_server(connect, use, rough, tmp_path, found):
    entries = {"a": {"args": []}, "b": {"type": "sse"}, "c": {"command": "x", "args": "y"}, "d": "x", "rough": rough}
    (path := tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": entries}))
    session = connect(
        {}, **({"setting_sources": ["project"], "trust_project": True} if found else {"mcp_config": [path]})
    )
    assert use(session, "mcp__rough__act") == "act"
    warnings = session.state.config.inventory.value["warnings"]
    for cause in ("it has no command", "it has no url", "`$.args`", "object"):
        assert [str(path) in warning for warning in warnings if cause in warning] == [True]


def test_a_bad_entry_that_the_program_gives_is_an_error(connect):
    with pytest.raises(ConfigError, match="'db': it has no command"):
        connect({"db": {"args": []}}).run("go")


@pytest.mark.parametrize(
    "words",
    [
        "--api-key|@",
        "--token=@",
        "-e|GITHUB_PAT=@",
        "--header|X-Tenant: @",
        "--header|Authorization: Bearer @",
        "postgresql://app:@AT db/orders",
        "Server=db;Password=@;Pooling=true",
        '{"apiKey": "@", "region": "eu"}',
        "-c|serve --password @ --quiet",
        "https://a.example/mcp?region=eu&access_token=@&v=2",
        "https://@AT a.example/mcp",
    ],
)
def test_a_credential_in_an_argument_is_masked_and_a_reference_is_not(words):
    def entry(secret):
        return {"args": words.replace("@", secret).replace("AT ", "@").split("|")}

    assert credentials.masked(entry("open-sesame")) == entry("[masked]")
    assert credentials.masked(entry("${SECRET}")) == entry("${SECRET}")


def test_a_key_with_no_name_is_masked_and_ordinary_arguments_are_not():
    key = "a1B2c3D4" * 4
    assert credentials.masked({"url": f"https://a.example/s/{key}/mcp"}) == {"url": "https://a.example/s/[masked]/mcp"}
    ordinary = [
        "-y",
        "@scope/server@1.2",
        "--max-tokens",
        100,
        "--key",
        "./a.pem",
        f"/nix/{key}",
        f"git+ssh://a/b@{key}",
    ]
    assert credentials.masked({"args": ordinary}) == {"args": ordinary}


def test_credentials_in_args_and_url_are_used_but_never_logged(api, make_engine, rough, shop, use):
    entries = {
        "rough": rough | {"args": [*rough["args"], "--token", "open-sesame-1"]},
        "shop": {"url": f"{shop['url']}?key=open-sesame-2"},
        "echo": {"command": "sh", "args": ["-c", 'echo "$1" >&2', "--token", "open-sesame-3"]},
    }
    with make_engine() as engine:
        session = engine.session("s", mcp_servers=entries, allow=["mcp__shop"])
        assert use(session, "mcp__shop__price", item="tea") == "tea: 250"
        api.script = [call("mcp__rough__act")]
        assert session.run("go").pending
        assert "open-sesame" not in json.dumps(describe(tuple(session.events())))
    later = make_engine().session("s")
    later.interrupt()
    assert use(later, "mcp__shop__price", item="tea") == "tea: 250"
    assert "open-sesame" not in json.dumps(describe(tuple(later.events())))


def test_a_credential_that_a_server_echoes_is_masked(connect, use, rough):
    session = connect({"rough": rough | {"args": [*rough["args"], "--token", "open-sesame"]}})
    assert use(session, "mcp__rough__act", do="argv") == "--token [masked]"
