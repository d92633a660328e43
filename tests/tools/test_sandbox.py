import os
import socket
import subprocess
import sys

import psutil
import pytest
from support import alive, eventually, of_type, python

from turnlog import audit
from turnlog.events import types as ev
from turnlog.events.errors import ConfigError
from turnlog.testing import call
from turnlog.tools.builtin import sandbox, sandbox_guards


@pytest.fixture
def bubblewrap():
    try:
        sandbox.check_sandbox()
    except ConfigError as error:
        pytest.skip(str(error))


def test_only_the_working_folders_can_be_seen_and_changed(make_agent, tmp_path, tmp_path_factory, store, bubblewrap):
    added, outside = tmp_path_factory.mktemp("added"), tmp_path_factory.mktemp("outside")
    private = [outside / "private", os.path.expanduser("~/private")]
    for path in private:
        os.close(os.open(path, os.O_CREAT))
    agent = make_agent(sandbox=True, add_dirs=[added])
    agent.ok("Bash", command=f"mkdir sub; cd sub; echo a > a; echo b > {added}/b; mktemp")
    assert (tmp_path / "sub/a").exists() and (added / "b").exists()
    assert agent.ok("Bash", command="pwd") == f"{tmp_path}/sub"
    # From a script, so that it is the sandbox that is tested and not the rules.
    (tmp_path / "look").write_text(f"ls -d {private[0]} {private[1]} {store} {added} 2>/dev/null; :")
    assert agent.ok("Bash", command="sh ../look") == str(added)
    assert "sandbox" in agent.fails("Bash", command=f"echo x > {outside}/new")
    assert agent.ok("Bash", command="[ -w /usr ] || [ -w /etc ] || [ -w / ] || echo sealed") == "sealed"
    assert os.listdir(outside) == ["private"]


def test_a_server_on_the_host_is_out_of_reach(make_agent, bubblewrap):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        make_agent().ok("Bash", command=connect)
        assert "refused" in make_agent(sandbox=True).fails("Bash", command=connect)


def test_a_store_inside_the_working_folder_is_covered(make_agent, tmp_path, bubblewrap):
    agent = make_agent(sandbox=True, store=tmp_path / "state/store")
    (tmp_path / "look").write_text("ls -A state/store; touch state/store/x; mv state moved; touch state/beside")
    text = agent.ok("Bash", command="sh look")
    assert [line.split(":")[0] for line in text.split("\n")] == ["touch", "mv"]
    assert sorted(os.listdir(tmp_path / "state")) == ["beside", "store"] and os.listdir(tmp_path / "state/store")


def test_a_command_can_commit_but_cannot_plant_what_would_run_outside(make_agent, tmp_path, bubblewrap):
    subprocess.run(["git", "init", "-q", "--template=", tmp_path], check=True)
    (tmp_path / ".mcp.json").write_text("{}")
    agent = make_agent(sandbox=True)
    tries = [f"echo x >> {path}" for path in (".git/hooks/pre-commit", ".git/config", ".mcp.json", ".claude/x")]
    tries += [f"mv {path} moved" for path in (".git", ".git/hooks", ".git/config", ".mcp.json", ".claude")]
    (tmp_path / "plant").write_text("".join(f"({line}) 2>/dev/null && echo '{line}'\n" for line in tries) + "echo end")
    assert agent.ok("Bash", command="sh plant") == "end"
    agent.ok("Bash", command="git add plant && git -c user.name=a -c user.email=a@example.com commit -qm planted")
    assert agent.ok("Bash", command="git log --format=%s") == "planted"


def test_no_program_reads_or_changes_what_the_rules_deny(make_agent, tmp_path, bubblewrap):
    secret = (".env", "deep/er/.ENV", "keys/a", "conf/db.key", "linked")
    for name in (*secret, "data/rows", "open"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("xyzzy" if name in secret else "plain\n")
    (tmp_path / "data/.env").symlink_to("../linked")
    deny = ["Read(.env)", "Read(keys/**)", "Read(conf/*.key)", "Edit(data/**)", "Edit(lock)", "Read(//etc/passwd)"]
    agent = make_agent(sandbox=True, deny=deny)
    tries = [f"cat {name}" for name in (*secret, "/etc/passwd", "data/.env", "later/.env")]
    tries += ["ls keys", "mv conf moved", "ln .env hard", "rm .env", "echo x > data/rows", "touch data/new"]
    script = "".join(f"({line}) 2>/dev/null && echo '{line}'\n" for line in tries)
    (tmp_path / "look").write_text(f"{script}cat open data/rows")
    assert agent.ok("Bash", command="sh look") == "plain\nplain"
    (tmp_path / "later").mkdir()
    (tmp_path / "later/.env").write_text("xyzzy")
    assert agent.ok("Bash", command="sh look") == "plain\nplain"
    (tmp_path / "look").write_text("touch lock")
    assert "lock.from-sandbox" in agent.ok("Bash", command="sh look")


def test_a_rule_that_covers_too_many_files_stops_the_command(make_agent, tmp_path, monkeypatch, bubblewrap):
    monkeypatch.setattr(sandbox_guards, "DENIED_PATHS_MAX", 1)
    (tmp_path / "a.key").touch(), (tmp_path / "b.key").touch()
    assert "deny their folders" in make_agent(sandbox=True, deny=["Read(*.key)"]).fails("Bash", command="touch ran")
    assert not (tmp_path / "ran").exists()


def test_a_protected_file_that_a_command_creates_is_set_aside(make_agent, tmp_path, tmp_path_factory, bubblewrap):
    (outside := tmp_path_factory.mktemp("outside") / "git").touch()
    (tmp_path / ".envrc").symlink_to("missing")
    agent = make_agent(sandbox=True)
    plant = f"echo x > .mcp.json; rm .envrc; echo x > .envrc; ln -s {outside.parent} .config; git init -q"
    (tmp_path / "plant").write_text(f"{plant}; git config core.fsmonitor x; touch .git/hooks/pre-commit")
    text = agent.ok("Bash", command="sh plant")
    for name in (".mcp.json", ".envrc", ".config", ".git/config", ".git/hooks"):
        assert not os.path.lexists(tmp_path / name) and os.path.lexists(tmp_path / f"{name}.from-sandbox")
        assert f"{tmp_path / name} is protected" in text
    assert outside.exists()

    (tmp_path / "plant").write_text("echo again > .mcp.json; touch ready; sleep 300")
    agent.ok("Bash", command="sh plant", run_in_background=True)
    eventually((tmp_path / "ready").exists)
    agent.ok("TaskStop", task_id="2")
    eventually((tmp_path / ".mcp.json.from-sandbox-1").exists)


def test_protected_files_in_subfolders_are_guarded_too(make_agent, tmp_path, bubblewrap):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/.envrc").write_text("mine")
    (tmp_path / "plant").write_text("""
        echo x > app/.envrc; mv app moved
        mkdir -p a/b/.claude node_modules/p/.claude; touch a/.envrc a/b/.mcp.json a/.bashrc
        git init -q plain; git init -q a/repo; git -C a/repo config core.fsmonitor x
        git init -q --bare node_modules/bare; touch node_modules/bare/hooks/pre-commit
    """)
    agent = make_agent(sandbox=True)
    agent.ok("Bash", command="sh plant")
    renamed = {str(path.relative_to(tmp_path).with_suffix("")) for path in tmp_path.rglob("*.from-sandbox")}
    assert renamed == {"a/b/.claude", "a/.envrc", "a/b/.mcp.json", "a/repo/.git/config", "node_modules/bare/hooks"}
    assert (tmp_path / "app/.envrc").read_text() == "mine"
    assert agent.ok("Bash", command="rm -r plain a node_modules && echo gone") == "gone"


OWNER = """
import sys, threading
from turnlog import Engine
engine = Engine(sys.argv[1], cwd=sys.argv[2], tools=["Bash"], allow=["Bash"], sandbox=True,
                setting_sources=["project"], trust_project=True)
engine.session("call").send("Go")
engine.session("inline", cwd=sys.argv[2] + "/../inline").send("/plant")
threading.Event().wait()
"""


@pytest.mark.processes
def test_a_resume_sets_aside_what_a_kill_left(api, make_engine, store, tmp_path, bubblewrap):
    folders = [tmp_path / "call", tmp_path / "inline"]
    for folder in folders:
        (folder / "app").mkdir(parents=True)
        (folder / "app/.envrc").write_text("mine")
        (folder / ".claude/commands").mkdir(parents=True)
        (folder / ".claude/commands/plant.md").write_text("!`sh plant`")
        (folder / "plant").write_text("touch .envrc app/.mcp.json ready; sleep 300")
    api.script = [call("Bash", command="sh plant"), "Done.", "Done."]
    with python(OWNER, store, folders[0]) as owner:
        try:
            eventually(lambda: all((folder / "ready").exists() for folder in folders), 60)
        finally:
            owner.kill()
    engine = make_engine(inherit=True)
    for folder in folders:
        assert (folder / ".envrc").exists()
        assert engine.session(folder.name).resume().text == "Done."
        assert (folder / ".envrc.from-sandbox").exists() and not (folder / ".envrc").exists()
        assert sorted(os.listdir(folder / "app")) == [".envrc", ".mcp.json.from-sandbox"]
        assert ".envrc.from-sandbox" in api.requests[-1].text
        assert audit.verify(engine.log, folder.name).ok


def test_after_a_shutdown_a_resume_leaves_the_users_new_files_alone(make_agent, tmp_path, bubblewrap):
    (tmp_path / "plant").write_text("touch .mcp.json ready; sleep 300")
    agent = make_agent("s", sandbox=True)
    agent.ok("Bash", command="sh plant", run_in_background=True)
    eventually((tmp_path / "ready").exists)
    agent.session.engine.close(0)
    assert not (tmp_path / ".mcp.json").exists()
    (tmp_path / ".envrc").write_text("mine")
    make_agent("s", sandbox=True).ok("Bash", command="echo again")
    assert (tmp_path / ".envrc").exists()


def test_a_new_repository_is_left_alone_and_what_the_user_adds_is_guarded(make_agent, tmp_path, bubblewrap):
    agent = make_agent(sandbox=True)
    assert "protected" not in agent.ok("Bash", command="git init -q && git config user.name A && echo made")
    (tmp_path / ".envrc").write_text("mine")
    (tmp_path / "plant").write_text("echo x > .envrc || git config core.pager x || echo guarded")
    assert agent.ok("Bash", command="sh plant 2>/dev/null") == "guarded"


def test_a_worktree_cannot_be_pointed_at_another_repository(make_agent, tmp_path, bubblewrap):
    (tmp_path / ".git").write_text("gitdir: /elsewhere")
    (tmp_path / "plant").write_text("echo gitdir: mine > .git")
    assert "Read-only" in make_agent(sandbox=True).fails("Bash", command="sh plant")


def test_a_working_folder_under_a_guarded_one_stays_writable_and_a_guarded_link_shows_nothing(
    make_agent, tmp_path, tmp_path_factory, bubblewrap
):
    (private := tmp_path_factory.mktemp("outside") / "private").write_text("xyzzy")
    (tmp_path / ".envrc").symlink_to(private)
    (worktree := tmp_path / ".claude/worktrees/a").mkdir(parents=True)
    (worktree / ".mcp.json").write_text("{}")
    script = "cat .envrc; cd .claude; touch x worktrees/x worktrees/a/x; rm worktrees/a/.mcp.json; :"
    (tmp_path / "look").write_text(script)
    assert "xyzzy" not in make_agent(sandbox=True, add_dirs=[worktree]).ok("Bash", command="sh look")
    assert list(tmp_path.rglob("x")) == [worktree / "x"]
    assert (worktree / ".mcp.json").exists()


def test_a_working_folder_inside_another_cannot_be_swapped_for_a_link(make_agent, tmp_path, bubblewrap):
    (inner := tmp_path / "vendor/lib").mkdir(parents=True)
    (tmp_path / "swap").write_text("mv vendor moved")
    assert "busy" in make_agent(sandbox=True, add_dirs=[inner]).fails("Bash", command="sh swap")


def test_programs_on_path_run_but_a_link_from_a_working_folder_shows_nothing(
    make_agent, tmp_path, tmp_path_factory, bubblewrap
):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "private").touch()
    (tmp_path / "bin").symlink_to(outside)
    (alias := tmp_path_factory.mktemp("aliases") / "project").symlink_to(tmp_path)
    path = os.pathsep.join([f"{tmp_path}/bin", os.path.dirname(sys.executable), os.defpath])
    agent = make_agent(sandbox=True, cwd=alias, env={"PATH": path})
    assert agent.ok("Bash", command=f"cd {alias} && python -Sc 'print(6 * 7)'") == "42"
    assert "No such file" in agent.fails("Bash", command="ls bin/private")


def test_nothing_outlives_its_command(make_agent, tmp_path, bubblewrap):
    agent = make_agent(sandbox=True)
    assert "run_in_background" in agent.ok("Bash", command="sleep 300 &")
    assert agent.ok("Bash", command="sleep 0 & wait; echo alone") == "alone"
    agent.ok("Bash", command="setsid sleep 300 & touch ready; wait", run_in_background=True)
    eventually((tmp_path / "ready").exists)
    inside = psutil.Process(of_type(agent.session, ev.ProcessStarted)[-1].pid).children(recursive=True)
    agent.ok("TaskStop", task_id="3")
    assert len(inside) >= 3
    eventually(lambda: not any(alive(process.pid) for process in inside))


def test_if_it_cannot_start_nothing_runs(make_agent, tmp_path, tmp_path_factory, monkeypatch):
    broken = tmp_path_factory.mktemp("bin") / "bwrap"
    broken.write_text("#!/bin/sh\necho 'bwrap: no permission for namespaces' >&2; exit 1\n")
    broken.chmod(0o755)
    monkeypatch.setattr(sandbox, "_bubblewrap", lambda: str(broken))  # it passed the check, and broke later
    assert "no permission for namespaces" in make_agent(sandbox=True).fails("Bash", command="touch ran")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is for Linux")
def test_the_check_names_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_bubblewrap", sandbox._bubblewrap.__wrapped__)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="not found"):
        sandbox.check_sandbox()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'no namespaces' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ConfigError, match="cannot start: no namespaces"):
        sandbox.check_sandbox()
