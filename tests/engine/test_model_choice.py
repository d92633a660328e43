"""From the names and variables that people set to the model and the options that are sent."""

import pytest

from turnlog import ConfigError, audit
from turnlog.events.models import canonical, is_known, model_id
from turnlog.testing import call


def models(api):
    return [request.json["model"] for request in api.requests]


def test_every_alias_works_as_an_option_and_as_a_command_and_replays(api, make_engine, monkeypatch):
    names = {
        "default": "claude-sonnet-5-6",
        "Fable": "claude-fable-5-2",
        "best": "claude-fable-5-2",
        "sonnet[1m]": "claude-sonnet-5-6",
        "claude-opus-4-8[1M]": "claude-opus-4-8",
        "opusplan": "claude-sonnet-5-6",
        "haiku": "claude-haiku-4-5",
        "cheap": "claude-haiku-4-5",
    }
    monkeypatch.setenv("ANTHROPIC_DEFAULT_HAIKU_MODEL", " claude-haiku-4-5 ")
    api.script = lambda request: "Done."
    engine = make_engine(model_aliases={"Cheap": "haiku"})
    typed = engine.session()
    for name in names:
        engine.session(model=name).run("Hi")
        typed.run(f"/model {name}")
        typed.run("Hi")
    assert models(api) == [model for model in names.values() for _ in range(2)]
    assert typed.state.settings.side_model == "claude-haiku-4-5"
    monkeypatch.delenv("ANTHROPIC_DEFAULT_HAIKU_MODEL")
    assert audit.replay(engine.log, typed.id).difference is None


def test_opusplan_follows_the_mode(api, make_engine):
    api.script = lambda request: "Done."
    session = make_engine().session(permission_mode="plan")
    session.run("/model opusplan")
    for mode in ("", "acceptEdits", "plan"):
        if mode:
            session.configure(permission_mode=mode)
        session.run("Hi")
    assert models(api) == ["claude-opus-5-6", "claude-sonnet-5-6", "claude-opus-5-6"]


def test_a_subagent_gets_the_pinned_model(api, make_engine, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_DEFAULT_OPUS_MODEL", "claude-opus-4-8[1m]")
    api.add(call("Agent", description="d", prompt="p", model="opus"), "Found.", "Done.")
    make_engine(tools=["Agent"]).session().run("Hi")
    assert models(api) == ["claude-sonnet-5-6", "claude-opus-4-8", "claude-sonnet-5-6"]


def test_variables_beat_settings_files_and_options_beat_variables(api, make_engine, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_MODEL", "claude-haiku-4-5")
    monkeypatch.setenv("MAX_THINKING_TOKENS", "2000")
    monkeypatch.setenv("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "5000")
    monkeypatch.setenv("DISABLE_PROMPT_CACHING", "true")
    api.add("One.", "Two.")
    engine = make_engine(settings={"model": "opus"})
    engine.session().run("Hi")
    engine.session(model="sonnet", max_tokens=9000, cache_ttl="5m").run("Hi")
    first, second = api.requests
    assert models(api) == ["claude-haiku-4-5", "claude-sonnet-5-6"]
    assert (first.json["max_tokens"], first.json["thinking"]["budget_tokens"]) == (5000, 2000)
    assert second.json["max_tokens"] == 9000
    assert b"cache_control" not in first.body and b"cache_control" in second.body


@pytest.mark.parametrize(
    ("name", "value"),
    [("MAX_THINKING_TOKENS", "10k"), ("MAX_THINKING_TOKENS", "-1"), ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "0")],
)
def test_a_variable_that_is_no_number_is_named(make_engine, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        make_engine()


@pytest.mark.parametrize(
    ("written", "model"),
    [
        ("anthropic/claude-sonnet-5.6", "claude-sonnet-5-6"),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5-6", "claude-opus-5-6"),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("Qwen/Qwen3.5", "Qwen/Qwen3.5"),
    ],
)
def test_a_platforms_id_is_read_as_its_model(written, model):
    assert (canonical(written), is_known(written)) == (model, model != written)


def test_a_gateways_spelling_gets_that_models_window_and_thinking(make_engine):
    from turnlog.events.rules.requests import reasoning

    session = make_engine(thinking="disabled").session()
    session.run("/model anthropic/claude-sonnet-5.6")
    assert reasoning(session.state) == (None, None)  # Sonnet 5 could switch it off, and 5.6 cannot
    session.run("/model anthropic/claude-sonnet-4.6")
    assert session.state.window == 1_000_000


def test_a_log_that_lists_no_aliases_keeps_its_meaning():
    assert [model_id(name, {}) for name in ("Opus", "fable", "opus[1m]")] == ["claude-opus-5-6", "fable", "opus[1m]"]


def test_a_commands_model_follows_the_variables_in_a_settings_file(api, make_engine, tmp_path):
    (tmp_path / ".claude/commands").mkdir(parents=True)
    (tmp_path / ".claude/commands/review.md").write_text("---\nmodel: opus[1m]\n---\nReview.")
    env = {"ANTHROPIC_DEFAULT_OPUS_MODEL": "claude-opus-4-8", "ANTHROPIC_MODEL": "haiku"}
    api.add("One.", "Two.")
    session = make_engine(setting_sources=["project"], settings={"env": env}).session()
    session.run("/review")
    session.run("Hi")
    assert models(api) == ["claude-opus-4-8", "claude-haiku-5-5"]
