"""The commands of docs/production.md, run by a shell, with the page's own receiver of webhooks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from daemon.serving import served
from daemon.test_webhooks import SECRET
from manual.test_docs import ROOT, code_of
from manual.test_example import support_model
from servers import free_port
from support import eventually

PAGE = ROOT / "docs" / "production.md"


@pytest.mark.processes
def test_the_pages_commands_take_a_ticket_to_its_refund(api, tmp_path, monkeypatch):
    api.script, page = support_model, {}
    exec(code_of(PAGE)[-1], page)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TURNLOG_WEBHOOK_SECRET", SECRET)
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE))
    script = f"set -e; trap 'kill $!; wait' EXIT\n{commands.replace('8765', str(free_port()))}read -r || true"
    with served(page["receiver"]) as receiver:
        monkeypatch.setenv("WEBHOOK_URLS", f"{receiver.url}/hooks")
        with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, stdin=subprocess.PIPE) as shell:
            try:
                eventually(lambda: shell.poll() is not None or (tmp_path / "refunds.txt").exists(), 90)
                eventually(lambda: shell.poll() is not None or page["for_the_manager"])
            except AssertionError:
                shell.terminate()
                raise
        assert receiver.post("/hooks", content="{}").status_code == 401
    assert shell.returncode == 0 and list(page["for_the_manager"].values()) == ["t"]
    assert (tmp_path / "refunds.txt").read_text().startswith("acme 7 2500 ")
