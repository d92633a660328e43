import os
import socket
import subprocess
import sys

import psutil
import pytest
from support import alive, eventually, of_type

from turnlog.events import types as ev
from turnlog.events.errors import ConfigError
from turnlog.tools.builtin import sandbox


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
