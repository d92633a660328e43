"""schemathesis makes requests from /openapi.json, valid and not. None may get a 5xx."""

import subprocess
import sys

import pytest
from daemon.serving import ADMIN, TOKEN

from turnlog import tool
from turnlog.daemon import Principal
from turnlog.testing import call

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900)]
refund = tool(name="refund", needs_approval=True)(lambda order: f"Refunded {order}.")
LIMITED = {Principal("bob", ["user", "approver", "auditor", "callback"], {"tenant": "acme"}): "token-of-bob"}


@pytest.mark.parametrize(("token", "session"), [(TOKEN, None), (TOKEN, "s"), ("token-of-bob", "s")])
def test_no_request_gets_a_server_error(api, start, tmp_path, token, session):
    api.script = lambda request: call("refund", order="7") if request.text.endswith("Refund") else "Done."
    daemon = start(tools=[refund], tokens=ADMIN | LIMITED)  # with no shell, no option can name a command or a server
    daemon.say("s", "Refund", labels={"tenant": "acme", "turnlog/owner": "bob"})
    daemon.until("s", "parked")
    pinned = f'"path.id" = "{session}"' if session else ""
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"query.follow" = false\n{pinned}\n')
    # The first two never end; the last would take away the session that the rest are tried on.
    left_out = ["stream_view", "run_ag_ui", "delete_session"] if session else ["stream_view"]
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{daemon.url}/openapi.json", "--url", daemon.url),
        *("-H", f"Authorization: Bearer {token}", "--checks", "not_a_server_error", "--seed", "1"),
        *("--phases", "coverage,fuzzing", "--max-examples", "25", "--generation-database", "none"),
        *(f"--exclude-operation-id={name}" for name in left_out),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    assert daemon.metric("http_requests_total") > 500
