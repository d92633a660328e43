"""A slip of the keyboard is named, and never passes for an answer."""

import pytest

from turnlog import ConfigError, tool
from turnlog.testing import call


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


@pytest.fixture
def shop(api, make_engine):
    api.add(call("refund", order=7), "Done.")
    make_engine(tools=[refund]).session("shop").run("Refund order 7.")


@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        (["version"], 2, "did you mean `turnlog --version`"),
        (["-p", "hi", "--modle=opus"], 2, "did you mean --model?"),
        (["show", "shop", "--jsn"], 2, "did you mean --json?"),
        (["-p", "hi", "--set", "side_work=jobstate"], 2, "job_state"),
        (["-p", "hi", "--setting-sources", "usr"], 1, "use one of: user, project, local"),
        (["import", "absent.jsonl"], 1, "turnlog: absent.jsonl: No such file or directory"),
    ],
)
def test_the_remedy_is_named(cli, words, status, told):
    ran = cli(*words)
    assert ran.status == status and told in ran.err


def test_a_replay_warns_of_a_rule_that_names_no_tool(cli, shop):
    misspelt = cli("replay", "shop", "--disallowedTools", "refnd")
    assert "No difference" in misspelt.out and "refund comes close" in misspelt.err
    right = cli("replay", "shop", "--disallowedTools", "refund")
    assert (right.status, right.err) == (1, "")


def test_show_says_when_nothing_matches(cli, shop):
    assert cli("show", "shop", "--tool", "refnd").err == "No events match.\n"
    assert cli("show", "shop", "--tool", "refund").err == ""


def test_options_that_belong_elsewhere_say_where(make_engine):
    with pytest.raises(ConfigError, match="set ANTHROPIC_API_KEY"):
        make_engine(api_key="dummy")
    with pytest.raises(ConfigError, match="give functions to Engine"):
        make_engine().session(tools=[refund])
