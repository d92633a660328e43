"""What only a database server can do to a store: restarts, lost answers, stale owners, and what stays in its files."""

import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest
from audit.scenes import OPTIONS, SECRET, exported, problems, shop, turnlog
from servers import PASSWORD, free_port
from store_support import Writer, opened_with, record_what_is_sealed, said
from support import eventually, of_type, python, result_texts

from turnlog import StoreError, audit, open_log, tool
from turnlog import events as ev
from turnlog.events.errors import ConfigError
from turnlog.store import Conflict, shown
from turnlog.store.backend import Removal
from turnlog.store.log import encode_message
from turnlog.testing import Stall, call

psycopg = pytest.importorskip("psycopg", reason="psycopg is not installed: it comes with the cluster extra")
from turnlog.store.postgres import connections, leases, upkeep  # noqa: E402

pytestmark = pytest.mark.cluster

VICTIM = """
import sys, time
from turnlog import Engine, tool
from turnlog.store.postgres import leases
leases.LEASE_S = 1.0

@tool(idempotent=True)
def charge() -> str:
    print(flush=True)
    input()
    return "Charged."

try:
    Engine(sys.argv[1], tools=[charge]).session("s").run("Go")
except Exception as error:
    print(type(error).__name__)
"""
HOARDER = """
import sys
from turnlog import open_log
from turnlog.store.postgres import leases
leases.LEASE_S = 1.0
log = open_log(sys.argv[1])
log.acquire("s")

def hold(connection):
    log.backend.leases.pin(connection, ["s"])
    connection.execute("SELECT FROM heads FOR UPDATE")
    print(flush=True)
    input()

log.backend.connections.transact(hold, "write")
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@pytest.fixture
def log(store):
    with open_log(store) as log:
        yield log


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(leases, "LEASE_S", 1.0)


@pytest.fixture
def lose_next_answer(monkeypatch):
    """The next statement that calls this function is committed, and then its connection breaks."""

    def arm(function, meanwhile=lambda: None):
        execute, armed = psycopg.Connection.execute, [True]

        def cut(connection, sql, *args, **options):
            cursor = execute(connection, sql, *args, **options)
            if f"SELECT {function}(" in sql and armed and armed.pop():
                meanwhile()
                execute(connection, "SELECT pg_terminate_backend(pg_backend_pid())")
            return cursor

        monkeypatch.setattr(psycopg.Connection, "execute", cut)
        return armed

    return arm


@pytest.mark.parametrize(("blow", "cause", "runs"), [(signal.SIGKILL, "crash", 1), (signal.SIGSTOP, "takeover", 0)])
def test_only_an_owner_that_is_known_to_be_dead_has_its_calls_run_again(
    api, store, make_engine, short_lease, blow, cause, runs
):
    @tool(idempotent=True)
    def charge() -> str:
        again.append(1)
        return "Charged."

    api.add(call("charge"), "Done.")
    again, session = [], make_engine(tools=[charge]).session("s")
    with python(VICTIM, store, **PIPES) as victim:
        try:
            assert victim.stdout.readline()
            victim.send_signal(blow)
            eventually(lambda: session.engine.log.backend.acquire("s"))  # as a redaction would, which settles nothing
            session.engine.log.release("s")
            assert session.resume().text == "Done."
        finally:
            victim.send_signal(signal.SIGCONT)
        if cause == "takeover":
            assert victim.communicate("\n")[0] == "Conflict\n"
            assert "Outcome unknown" in result_texts(api.requests[-1])[0]
    assert [lost.cause for lost in of_type(session, ev.WorkLost)] == [cause] and len(again) == runs
    assert problems(session.engine.log) == []


def test_an_owner_that_froze_inside_a_transaction_does_not_hold_up_its_successor(log, store, short_lease):
    writer = Writer(log, "s")
    log.release("s")
    with python(HOARDER, store, **PIPES) as hoarder:
        try:
            assert hoarder.stdout.readline()
            hoarder.send_signal(signal.SIGSTOP)
            with ThreadPoolExecutor() as pool:
                pool.submit(eventually, lambda: log.backend.acquire("s")).result(20)
            writer.write(said("mine"))
        finally:
            hoarder.kill()


def test_a_stale_owner_is_fenced_out_although_the_head_has_not_moved(log, store):
    writer = Writer(log, "s")
    Writer(log, "other")
    log.backend.connections.query("SELECT release(name, owner, epoch, false) FROM locks WHERE name = 's'")
    with open_log(store) as successor:
        successor.acquire("s")
        with pytest.raises(Conflict):
            log.append(writer.batch(said("stale"), keep=False))
        assert not log.backend.erase([Removal(head=log.head("s"), upto=0)])
        eventually(lambda: not log.backend.leases.holds("s"))
        log.release("s")
        assert log.backend.leases.holds("other") and not log.backend.acquire("s")
        assert successor.backend.last_writer_may_live(successor.head("s"))
        successor.append(writer.batch(said("current")))
        assert not successor.backend.last_writer_may_live(successor.head("s"))


def test_a_commit_whose_answer_is_lost_is_neither_lost_nor_doubled(log, lose_next_answer):
    armed = [lose_next_answer("take")]
    writer = Writer(log, "s")
    armed.append(lose_next_answer("append"))
    writer.write(said("once"))
    assert [event.blocks[0].text for event in log.events("s", after=2)] == ["once"]

    def take_mail():
        [(number, event)] = log.inbox("s")
        log.append(writer.batch(event, consumed=[number]))

    armed.append(lose_next_answer("post", take_mail))
    log.post("s", said("mail"))
    assert log.inbox("s") == [] and log.head("s").seq == 4 and not any(armed)


def test_a_restart_costs_a_running_turn_nothing_and_nobody_else_gets_its_session(api, make_engine, store, postgres):
    @tool
    def charge() -> str:
        postgres.stop()
        restarting.start()
        return "Charged."

    def restart():
        postgres.start()
        with open_log(store) as other:
            taken.append(other.backend.acquire("s"))
        asked.set()

    taken, asked, restarting = [], threading.Event(), threading.Timer(0.5, restart)
    api.add(call("charge"), call("wait"), "Done.")
    session = make_engine(tools=[charge, tool(name="wait")(lambda: asked.wait(60))]).session("s")
    assert session.run("Go").text == "Done." and taken == [False]
    assert not of_type(session, ev.WorkLost) and problems(session.engine.log) == []


def test_a_server_that_stays_away_is_an_error_and_the_store_works_again_afterwards(log, postgres, monkeypatch):
    monkeypatch.setattr(connections, "OUTAGE_S", 0.5)
    writer = Writer(log, "s")
    postgres.stop()
    try:
        with pytest.raises(StoreError, match=r"cannot write the store at .*refused"):
            log.append(writer.batch(said("lost"), keep=False))
        log.release("s")
    finally:
        postgres.start()
    monkeypatch.undo()
    log.acquire("s")
    assert log.head("s").seq == 2 and log.backend.last_writer_may_live(log.head("s"))


def test_mail_that_commits_out_of_order_is_all_delivered(api, make_engine, store, log):
    api.add(Stall(until=(go := threading.Event()), then="One."), "Two.", "Three.")
    session = make_engine().session("s")
    session.send("first")
    key = log.backend.transact(lambda tables: tables.key("s"))
    sealed = log.backend.transact(lambda t: log.backend.cipher(t, "s", key)).seal(encode_message(said("slow")), b"m")
    with closing(log.backend.connections.connect()) as slow, slow.transaction():
        slow.execute("SELECT post('s', %s, %s, 'token')", [key, sealed])
        log.post("s", said("quick"))
        eventually(lambda: len(of_type(session, ev.InputReceived)) == 2)
    eventually(lambda: len(of_type(session, ev.InputReceived)) == 3)
    go.set()
    assert [event.blocks[0].text for event in of_type(session, ev.InputReceived)] == ["first", "quick", "slow"]


def test_of_many_that_open_a_new_store_and_want_one_session_one_gets_it(store):
    start, end = threading.Barrier(6), threading.Barrier(6)

    def race(_):
        start.wait()
        with open_log(store) as log:
            won = log.backend.acquire("s")
            end.wait(30)
            return log.backend.id, won

    with ThreadPoolExecutor(6) as pool:
        ids, won = zip(*pool.map(race, range(6)), strict=True)
    assert len(set(ids)) == 1 and sum(won) == 1


def test_commits_are_synced_whatever_the_databases_default(store, postgres):
    postgres.sql(f"ALTER DATABASE {store.rpartition('/')[2]} SET synchronous_commit = off")
    with open_log(store) as log:
        assert log.backend.connections.query("SHOW synchronous_commit") == [("on",)]


def test_a_missing_store_and_a_newer_format_are_refused_by_name(store, postgres):
    with pytest.raises(StoreError, match="there is no store at postgresql://admin@"):
        open_log(store, create=False)
    open_log(store).close()
    postgres.sql("UPDATE turnlog.meta SET value = '3' WHERE name = 'format'", url=store)
    with pytest.raises(StoreError, match="has format 3, and this turnlog reads format 2"):
        open_log(store)


def test_a_restored_dump_repeats_nothing_until_its_sessions_are_trusted(api, make_engine, store, postgres):
    paid = []
    pay = tool(name="pay", needs_approval=True)(lambda: paid.append(1) or "Paid.")
    api.script = lambda request: call("pay") if request.text.endswith("Pay") else "Done."
    engine, restored = make_engine(tools=[pay]), postgres.new_database()
    engine.session("idle").run("Hello")
    [waiting] = engine.session("owing").run("Pay").pending
    dump = subprocess.check_output([postgres._programs / "pg_dump", "--schema", "turnlog", store])
    subprocess.run([postgres._programs / "psql", "-q", restored], input=dump, check=True, capture_output=True)
    with open_log(store) as original:
        assert audit.untrusted(original) == []

    copy = make_engine(store=restored, tools=[pay])
    assert audit.untrusted(copy.log) == ["owing"] and copy.session("idle").run("Again").text == "Done."
    with pytest.raises(ConfigError, match="restored from a backup"):
        copy.session("owing").resume()
    audit.trust(copy.log, "owing")
    with open_log(restored) as again:
        assert audit.untrusted(again) == paid == []
    copy.session("owing").approve(waiting)
    assert (copy.session("owing").resume().text, paid) == ("Done.", [1])


def test_a_role_that_owns_only_the_schema_can_do_everything(api, make_engine, store, postgres):
    postgres.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA turnlog AUTHORIZATION app", url=store)
    engine = make_engine(store=store.replace("admin", "app"))
    api.add("Hello.")
    engine.session("s").run("Go")
    assert [one.session for one in audit.delete(engine.log, "s")] == ["s"]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://u:hunter2@127.0.0.1:{port}/db",
        " POSTGRES://u@127.0.0.1:{port}/db?password=hunter2&sslpassword=hunter2\n",
        "postgresql://u:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:1/hunter2@127.0.0.1:{port}/db",
        "postgresql://u:%hunter2@127.0.0.1:{port}/db",
        "postgresql://u@127.0.0.1:{port}/db?password=a&hunter2",
        "postgresql+psycopg://u:hunter2@127.0.0.1:{port}/db",
        "postgresql:/u:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
def test_no_error_shows_a_password_and_no_url_becomes_a_folder(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((StoreError, ConfigError)) as failure:
        open_log(form.format(port=free_port()))
    assert "hunter2" not in str(failure.value) and "\n" not in str(failure.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("variable", ["TURNLOG_STORE", "PGPASSWORD"])
def test_the_password_reaches_no_child_and_no_log(api, make_engine, store, monkeypatch, variable):
    monkeypatch.setenv("TURNLOG_STORE", store if variable == "TURNLOG_STORE" else shown(store))
    if variable == "PGPASSWORD":
        monkeypatch.setenv(variable, PASSWORD)
    api.add(call("Bash", command="env"), "Done.")
    engine = make_engine(store=None, tools=["Bash"], allow=["Bash"])
    engine.session("s").run(f"It is {PASSWORD}")
    [environment] = result_texts(api.requests[-1])
    assert "PATH=" in environment and f"{variable}=" not in environment
    assert PASSWORD not in engine.log.backend.location + str(exported(engine.log, "s"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg_pool", None)
    with pytest.raises(ConfigError, match="cluster extra"):
        open_log("postgresql://127.0.0.1:9/db")


def test_a_session_moves_between_the_backends_with_its_hashes(api, make_engine, store, postgres, tmp_path):
    shop(api, make_engine(**OPTIONS))
    places = [store, tmp_path / "folder", postgres.new_database()]
    for source, target in pairwise(places):
        (tmp_path / "shop.jsonl").write_text(turnlog(source, "export", "shop")[1])
        assert turnlog(target, "import", tmp_path / "shop.jsonl")[0] == 0
    assert turnlog(places[2], "backup", tmp_path / "copy")[0] == 0
    verdicts = [turnlog(place, "verify", "--json") for place in (*places, tmp_path / "copy")]
    assert verdicts[0][0] == 0 and "shop~" in verdicts[0][1] and all(one == verdicts[0] for one in verdicts)
    assert turnlog(places[2], "trust", "--session", "shop")[0] == 0
    api.add("Still here.")
    assert make_engine(store=places[2], **OPTIONS).session("shop").run("Hello?").text == "Still here."


def table_files(postgres, store):
    postgres.sql("CHECKPOINT")
    [(number,)] = postgres.sql("SELECT oid FROM pg_database WHERE datname = current_database()", url=store)
    files = b"".join(path.read_bytes() for path in (postgres.folder / "data" / "base" / str(number)).iterdir())
    # Dead rows count too. A wrapped key is 60 bytes after a one-byte header that gives that length.
    return files + opened_with(found[1] for found in re.finditer(rb"\x7b(?=(.{60}))", files, re.DOTALL))


@pytest.fixture(autouse=True)
def sealed(monkeypatch):
    record_what_is_sealed(monkeypatch)


@pytest.mark.parametrize("command", [["redact", "s", "--text", SECRET], ["delete", "s"]])
def test_an_erasure_leaves_nothing_in_the_tables_files(api, make_engine, store, postgres, command):
    api.add("Noted.", "Other.")
    engine = make_engine()
    engine.session("s").run(SECRET)
    engine.session("other").run("Hello")
    engine.log.post("s", said(SECRET))
    postgres.sql("ANALYZE", url=store)
    assert SECRET.encode() in table_files(postgres, store)
    assert turnlog(store, *command)[0] == 0
    assert SECRET.encode() not in table_files(postgres, store) and problems(engine.log) == []


def test_a_reader_with_an_older_view_is_named_and_a_repeat_destroys_the_key(log, store, postgres, monkeypatch):
    monkeypatch.setattr(upkeep, "READERS_WAIT_S", 0.2)
    Writer(log, "s").write(said(SECRET))
    log.release("s")
    with psycopg.connect(store) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT 1")
        with pytest.raises(StoreError, match=f"server process {reader.info.backend_pid} still has an older view"):
            audit.delete(log, "s")
    audit.delete(log, "s")
    assert SECRET.encode() not in table_files(postgres, store)


def test_two_engines_take_turns_at_a_session_without_a_pause(api, make_engine):
    api.script = "Yes."
    engines = [make_engine(), make_engine()]
    for turn in range(20):
        engines[turn % 2].session("s").run("Go")
    assert engines[0].log.head("s").turns == 20
