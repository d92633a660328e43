import json
import threading

import pytest
from support import eventually, of_type

from turnlog.events import types as ev
from turnlog.project.context import relevance
from turnlog.testing import HTTPError, Stall, call

KINDS = ["batch_summary", "next_prompt", "job_state", "extract_memories", "consolidate_memories"]
DEPLOY = "# Deploying to staging\nRun the migrations before the workers restart.\n"


@pytest.fixture
def memory(project):
    return project.root.parent / "memory"


def start(project, memory, *side_work, **options):
    return project.open(memory_dir=memory, side_work=side_work, consolidate_every_turns=1, **options)


def settle(project):
    eventually(lambda: project.session.id not in project.session.engine.runtime.live)


def contents(memory):
    return {path.name: path.read_text() for path in memory.iterdir()} if memory.exists() else {}


def after_look_up(project, text):
    """The turn's second request, with the first held until the look-up has found something."""
    session, found = project.session, threading.Event()
    before = len(of_type(session, ev.NoticesQueued))
    project.api.add(Stall(until=found, then=call("Read", file_path="missing")), "Done.")
    session.send(text)
    eventually(lambda: len(of_type(session, ev.NoticesQueued)) > before)
    found.set()
    session.resume()
    return project.api.requests[-1].text


def finds_nothing(project, text):
    before = len(of_type(project.session, ev.NoticesQueued))
    project.say(text)
    settle(project)
    return len(of_type(project.session, ev.NoticesQueued)) == before


def test_the_agent_is_told_of_its_folder_and_may_write_there(project, memory):
    start(project, memory)
    project.use("Write", file_path=f"{memory}/style.md", content="# Prefers tabs\nAlways.")
    assert str(memory) in str(project.api.requests[0].json["system"])
    assert "denied" in project.use("Write", file_path=f"{memory}/../other.md", content="x")
    project.write(memory / "deploy.md", DEPLOY)
    project.write(memory / "MEMORY.md", "- [Shipping](deploy.md)\n" + "filler\n" * 300)
    start(project, memory)
    sent = project.say()
    assert "- style.md: Prefers tabs" in sent and sent.count("deploy.md") == 1 and sent.count("filler") == 199
    assert "migrations" not in sent


def test_relevant_notes_and_skills_arrive_between_steps_once(project, memory):
    project.write(memory / "deploy.md", DEPLOY)
    project.write(memory / "style.md", "# Prefers tabs\n")
    project.write(".claude/skills/rollback/SKILL.md", "---\ndescription: Undo a bad staging deploy\n---\nUndo.")
    start(project, memory)
    sent = after_look_up(project, "Please deploy this to staging")
    assert "migrations" in sent and "The skill rollback may fit" in sent and "tabs" not in sent
    assert finds_nothing(project, "Deploy it to staging again")
    project.write(memory / "deploy.md", DEPLOY + "Never on Fridays.")
    assert "Fridays" in after_look_up(project, "And deploy once more")


def test_a_note_that_was_read_or_is_denied_is_not_shown(project, memory):
    project.write(memory / "deploy.md", DEPLOY)
    project.write(memory / "deploy-keys.md", "# Deploy keys for staging\n")
    start(project, memory, deny=[f"Read(/{memory}/deploy-keys.md)"])
    project.use("Read", file_path=f"{memory}/deploy.md")
    assert finds_nothing(project, "Deploy to staging")
    assert b"Deploy keys" not in project.api.requests[-1].body


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("the deployment failed", [0]),
        ("データベースを移行して", [1]),
        ("ПРОВЕРЬ ТЕСТЫ", [2]),
        ("what is this for?", []),
    ],
)
def test_ranking_works_across_scripts_and_word_endings(message, found):
    notes = [("deploying", "This is for what we ship."), ("データベース", "移行の手順"), ("тесты", "pytest")]
    assert relevance.best(message, notes, 3) == found


def test_side_work_holds_no_turn_and_is_billed_to_the_session(project, memory):
    project.write(memory / "deploy.md", DEPLOY)
    release = threading.Event()
    project.api.side = lambda request: Stall(until=release, then="{}")
    session = start(project, memory, *KINDS)
    project.use("Read", file_path="missing")
    project.api.wait_for(7)
    assert not of_type(session, ev.SideFinished)
    cost = session.state.cost_usd
    release.set()
    settle(project)
    assert sorted(event.kind for event in of_type(session, ev.SideFinished)) == sorted(KINDS)
    assert session.state.cost_usd > cost
    assert {usage.model for usage in session.state.ledger} == {"claude-sonnet-5-6", "claude-haiku-5-5"}


@pytest.mark.parametrize("answer", [HTTPError(500), "Sorry, no JSON today."])
def test_failed_side_work_costs_nothing(project, memory, answer):
    project.write(memory / "deploy.md", DEPLOY)
    project.api.side = answer
    start(project, memory, *KINDS)
    project.use("Read", file_path="missing")
    settle(project)
    assert [request.purpose for request in project.api.requests].count("side") == 5
    assert contents(memory) == {"deploy.md": DEPLOY} and project.say("next") == "next"


def test_without_a_folder_no_memory_work_is_paid_for(project):
    project.open(side_work=["extract_memories"])
    project.say()
    settle(project)
    assert len(project.api.requests) == 1


def test_extraction_adds_and_never_takes_away(project, memory):
    start(project, memory, "extract_memories")
    for answer in ({"deploy.md": DEPLOY, "好み.md": "Tabs."}, {"deploy.md": "Not on Fridays.", "好み.md": None}) * 2:
        project.api.side = f"```json\n{json.dumps(answer)}\n```"
        project.say("I like tabs")
        settle(project)
    assert contents(memory) == {"deploy.md": f"{DEPLOY}\nNot on Fridays.\n", "好み.md": "Tabs.\n"}
    assert "I like tabs" in project.api.requests[-1].text and "migrations" in project.api.requests[-1].text


def test_an_answer_can_write_only_plain_notes_in_the_folder(project, memory):
    target = project.write("target.md", "kept")
    memory.mkdir()
    (memory / "link.md").symlink_to(target)
    start(project, memory, "extract_memories", "consolidate_memories")
    for name in ("../out.md", str(project.root / "out.md"), "sub/a.md", "run.sh", ".hidden.md", "link.md", "a.md\n"):
        project.api.side = json.dumps({name: "text"})
        project.say()
        settle(project)
    assert contents(memory) == {"link.md": "kept"} and not list(memory.parent.rglob("out.md"))


@pytest.mark.parametrize("meanwhile", [None, "a.md", "b.md", "c.md"])
def test_consolidation_applies_only_to_what_the_model_saw(project, memory, meanwhile):
    project.write(memory / "a.md", "A\n")
    project.write(memory / "b.md", "B\n")
    release = threading.Event()
    project.api.side = Stall(until=release, then=json.dumps({"b.md": None, "a.md": "A and B", "c.md": None}))
    start(project, memory, "consolidate_memories")
    project.say()
    project.api.wait_for(2)
    if meanwhile:
        project.write(memory / meanwhile, "newer\n")
    before = contents(memory)
    release.set()
    settle(project)
    assert contents(memory) == (before if meanwhile else {"a.md": "A and B\n"})
    [written] = of_type(project.session, ev.MemoryWritten)
    if meanwhile:
        assert written.notes is None and meanwhile in written.problem.value
    else:
        assert (written.notes.value, written.problem) == ({"a.md": "A and B\n", "b.md": None}, None)
