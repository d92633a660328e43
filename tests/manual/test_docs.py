"""The manual's code runs, its links lead somewhere, and it lists every option."""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import turnlog
from turnlog import Engine, audit, tool
from turnlog.config.options import Options
from turnlog.testing import call

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = {"testing.md", "cluster.md"}  # under pytest, below; and with Temporal, in tests/cluster


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def obliging_model(request):
    """It calls whichever of the manual's tools it is offered, once a turn."""
    inputs = {"order_status": {"order_id": "7"}, "ship": {"city": "Bergen"}, "lookup": {}}
    for definition in [] if request.results else request.json.get("tools", ()):
        if definition["name"] == "refund":
            wanted = {"order_id": request.text.split()[-1].rstrip("."), "cents": 100}
            return call("refund", **{name: wanted[name] for name in definition["input_schema"]["properties"]})
        if definition["name"] in inputs:
            return call(definition["name"], **inputs[definition["name"]])
    return '{"urgent": true}' if "JSON Schema" in request.text else "Done."


def taken_for_granted(page):
    """The names and files that a page's examples assume."""
    lookup, refund, deploy = (tool(name=name)(lambda: "ok") for name in ("lookup", "refund", "deploy"))
    names = {"Engine": Engine, "deploy": deploy, "lookup": lookup, "refund": refund, "PROMPT": "Help."}
    names |= {"order_status": lookup, "token": "a-token-for-the-shop"}
    if page.name == "mcp.md":
        names["session"] = Engine("asking", tools=[tool(name="ship", needs_approval=True)(lambda city: city)]).session()
    if page.name == "audit.md":
        with Engine("agent", tools=[lookup, refund], system_prompt="Help.") as engine:
            for prompt in ("One", "Two"):
                engine.session("ticket-42").run(prompt)
            Path("tests").mkdir()
            with open("tests/refund.jsonl", "wb") as file:
                file.writelines(audit.export(engine.log, "ticket-42"))
    return names


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.clients] if page.name == "agent-sdk.md" else [])
        for page in PAGES
        if code_of(page) and page.name not in RUN_ELSEWHERE
    ],
)
def test_a_pages_code_runs(page, api, tmp_path, monkeypatch):
    engines, start = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda self, *a, **k: (start(self, *a, **k), engines.append(self))[0])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    api.script = obliging_model
    try:
        scope = taken_for_granted(page)
        for code in code_of(page):
            running = eval(compile(code, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
            if inspect.iscoroutine(running):
                asyncio.run(running)
        for name in [name for name in scope if name.startswith("test_")]:
            scope[name](tmp_path)
    finally:
        for engine in engines:
            engine.close()
    with turnlog.open_log("agent") as log:
        ends = [e for head in log.sessions() for e in log.events(head.session) if e.type == "turn_ended"]
    assert not any(end.is_error for end in ends)


@pytest.mark.machine
@pytest.mark.timeout(600)
def test_the_testing_pages_tests_pass_with_the_installed_fixtures(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "test_page.py").write_text("\n".join(code_of(ROOT / "docs" / "testing.md")))
    ran = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0 and "6 passed" in ran.stdout, ran.stdout


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)", index)) == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_every_option_is_listed():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "options.md").read_text()))
    offered = {*Options.__struct_fields__, *inspect.signature(Engine).parameters}
    assert offered - listed == {"subagent", "run", "kept", "output_type", "options"}
