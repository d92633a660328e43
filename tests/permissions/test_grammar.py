"""Reading rules, warning about them, and writing them for "always allow"."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Place, Policy, Reach, Rule, check_rule, judge, split_rules, suggest_rules
from turnlog.events.settings import ToolSpec

QUICK = settings(max_examples=100, derandomize=True, database=None, deadline=None)
AWKWARD = st.text(" \t\n\\()[]*?!#:,~$'\"aé/.", max_size=10)


def test_a_list_is_cut_outside_parentheses():
    text = r"Read, Bash(git log --format=a,b *)  Edit(a\).txt),,Bash (echo $(a b)) mcp__x "
    assert split_rules(text) == [
        "Read",
        "Bash(git log --format=a,b *)",
        r"Edit(a\).txt)",
        "Bash (echo $(a b))",
        "mcp__x",
    ]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        *(("", "one Tool"), ("Bash(a) Read(b)", "one Tool"), ("Read,Edit", "one Tool"), ("rm -rf", "one Tool")),
        *(("Bash(rm *", "pair up"), ("Bash(rm *))", "pair up"), ("Bash()", "empty"), ("Read(*/../a)", "wildcard")),
        *(("Read([a)", "range"), ("Read([z-a])", "range"), ("Read([[:alpha:]])", "range")),
        *(("WebFetch(x.com)", "domain:"), ("WebFetch(domain:https://x.com)", "host alone")),
        pytest.param("a" * 20_000, "longer", id="long"),
    ],
)
def test_a_rule_without_a_meaning_is_refused_with_the_cause(rule, cause):
    with pytest.raises(ConfigError, match=cause):
        check_rule(rule, "deny")


@pytest.mark.parametrize(
    ("behavior", "rule", "hint"),
    [
        ("deny", "Read(/etc/passwd)", "//etc/passwd"),
        ("deny", "Write(a)", "taken as Edit(a)"),
        ("allow", "Write(a)", "ignored"),
        ("deny", "bash(rm *)", "taken as Bash"),
        ("allow", "read", "does not allow Read"),
        ("deny", "Bsh", "Bash comes close"),
        ("deny", "Raed", "Read comes close"),
        ("deny", "mcp_db_get", "mcp__server"),
        ("deny", "mcp__db__get(a)", "every call ask"),
        ("deny", "Bash(rm)", "Bash(rm *)"),
        ("deny", "Bash(git:* push)", "colon"),
        ("deny", 'Bash("rm *")', "quotes"),
        ("deny", "Bash(command:rm *)", "input field"),
        ("deny", "Bash(^rm .*)", "regular expression"),
        ("deny", "Bash(rm *, mv *)", "several"),
        ("deny", "Bash(rm\u00a0*)", "invisible"),
        ("deny", "Read(*.{pem,key})", "several"),
        ("deny", r"Read(secrets\key)", "backslash"),
        ("deny", "Read($PROJECT/a)", "not expanded"),
        ("deny", "Read(!a)", "no exception"),
        ("deny", "Read(secrets:*)", "/**"),
        ("deny", "Skill(deploy prod)", "without arguments"),
        ("allow", "mcp__*", "ignored"),
        ("allow", "Bash(* --help)", "any program"),
        ("allow", "Bash(sudo *)", "any program"),
        ("allow", "Bash(timeout *)", "allows nothing"),
        ("allow", "Bash(cd * && make)", "allows nothing"),
    ],
)
def test_a_rule_that_may_not_mean_what_it_seems_to_warns(behavior, rule, hint):
    assert [warning for warning in check_rule(rule, behavior) if hint in warning and rule[:4] in warning]


def test_ordinary_rules_do_not_warn():
    rules = "Bash Bash(*) Bash(npm run test:*) Bash(git * main) Read(./.env) Read(//etc/**) Edit(~/a b/*.md) mcp__a "
    rules += "mcp__a__* Agent(Explore) Skill(a *) WebFetch(domain:*.x.com) order_status Task \ufeffRead"
    assert [w for rule in split_rules(rules) for kind in ("allow", "deny") for w in check_rule(rule, kind)] == []


def test_the_programs_own_tools_are_known_when_given():
    assert check_rule("read", "deny", tools=["read"]) == []
    assert "refund comes close" in check_rule("refnd", "deny", tools=["refund"])[0]


def test_a_misspelt_denial_still_denies(world):
    assert world.bash("rm x", deny=["bash (rm *)\r\n"]).behavior == "deny"
    assert world.edit("a", deny=["Write(a)"]).behavior == "deny"
    assert world.edit("a", allow=["Write(a)"]).behavior == "ask"


@QUICK
@given(st.sampled_from(["Bash(", "Read(", "WebFetch(domain:", "Skill(", "x(", ""]), AWKWARD, st.sampled_from([")", ""]))
def test_any_text_is_a_rule_or_a_clear_error_and_never_stops_a_judgement(world, start, middle, end):
    rule = start + middle + end
    try:
        assert all(rule in warning or repr(rule) in warning for warning in check_rule(rule, "deny"))
    except ConfigError as error:
        assert repr(rule) in str(error)
    assert world.bash("cat a; rm x", allow=[rule], ask=[rule], deny=[rule, "Bash(rm *)"]).behavior == "deny"


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("timeout 9 npm test | tail -5", ["Bash(npm test)"]),
        ("make a && make b; make a", ["Bash(make a)", "Bash(make b)"]),
        ("rm *.o", [r"Bash(rm \*.o)"]),
        ("python -c 'print(1)'", [r"Bash(python -c 'print\(1\)')"]),
        ("cd build && rm out.o", ["Bash(cd build && rm out.o)"]),
        ("cat README.md | python", ["Bash(cat README.md | python)"]),
        ("python <<E\na\nE\n", ["Bash(python <<E\na\nE)"]),
        ("echo a > f", ["Bash(echo a > f)"]),
        ("$X", ["Bash($X)"]),
        ("ls", []),
        ("git push", []),
        ("echo a > .git/config", []),
    ],
)
def test_always_allow_for_a_command(world, command, rules):
    assert list(suggest_rules(world.policy(ask=["Bash(git push *)"]), world.BASH, world.reach(command))) == rules


def test_always_allow_for_other_tools(world):
    def suggested(tool, **reach):
        return suggest_rules(world.policy(), tool, Reach(**reach))

    assert suggested(ToolSpec("mcp__db__get", "mcp")) == ("mcp__db__get",)
    assert suggested(ToolSpec("refund", needs_approval=True)) == ("refund",)
    fetch = ToolSpec("WebFetch", "builtin", inspects=True)
    assert suggested(fetch, subject="https://x.com/a") == ("WebFetch(domain:x.com)",)
    assert suggested(fetch, subject="https://*.com/a") == ()
    link = world.place("to_outside/x")
    assert suggested(world.READ, reads=(link,)) == (f"Read(/{link.path})", f"Read(/{link.real})")


@QUICK
@given(AWKWARD.filter(lambda name: name.strip(".") and "/" not in name))
def test_a_saved_path_rule_allows_that_file_and_not_its_neighbours(world, name):
    def reach(name):
        return Reach(edits=(Place(f"/p/{name}", f"/p/{name}"),))

    (rule,) = suggest_rules(Policy(), world.EDIT, reach(name))
    check_rule(rule, "allow")
    assert split_rules(rule) == [rule]
    policy = Policy(allow=(Rule(rule),))
    assert judge(policy, world.EDIT, reach(name)).behavior == "allow"
    for other in {f"{name}x", name[:-1], name.strip(), name.replace("*", "x").replace("?", "x")} - {name}:
        assert judge(policy, world.EDIT, reach(other)).behavior == "ask"


@QUICK
@given(AWKWARD)
def test_a_saved_command_rule_allows_that_command_and_not_its_neighbours(world, rest):
    command, bare = f"make {rest}", {"hidden": ()}
    rules = suggest_rules(world.policy(**bare), world.BASH, world.reach(command))
    for rule in rules:
        check_rule(rule, "allow")
        assert split_rules(rule) == [rule]
    assert world.bash(command, allow=rules, **bare).behavior == "allow"
    assert world.bash(f"make x {rest}", allow=rules, **bare).behavior == "ask"
