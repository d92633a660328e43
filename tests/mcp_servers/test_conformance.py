"""The client scenarios of the MCP conformance suite, which comes from npm and needs Node.js 22 or later."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.npm

PACKAGE = "@modelcontextprotocol/conformance@0.1.16"
CLIENT = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
AUTH = """
    metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd scope-from-www-authenticate
    scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit token-endpoint-auth-basic
    token-endpoint-auth-post token-endpoint-auth-none pre-registration
    2025-03-26-oauth-endpoint-fallback resource-mismatch offline-access-scope offline-access-not-supported
    client-credentials-jwt client-credentials-basic
"""
PASSING = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]
PASSING += [f"auth/{name}" for name in AUTH.split()]
UNSUPPORTED = [
    "auth/2025-03-26-oauth-metadata-backcompat",  # its metadata names another issuer, which RFC 8414 says to refuse
    "auth/cross-app-access-complete-flow",  # an extension: exchanging an identity provider's token
]
# The suite's servers would listen on every interface. Giving `listen` a host would delay the port that they read.
ON_LOOPBACK = """
const server = require("net").Server.prototype, bind = server._listen2;
server._listen2 = function (host, port, family, ...rest) { return bind.call(this, "127.0.0.1", port, 4, ...rest); };
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    subprocess.run(["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", PACKAGE], check=True)
    return folder / "node_modules/.bin/conformance"


def test_every_scenario_is_accounted_for(suite):
    listed = subprocess.check_output([suite, "list", "--client"], text=True).splitlines()
    assert sorted(line.split()[1] for line in listed if line.startswith("  - ")) == sorted(PASSING + UNSUPPORTED)


@pytest.mark.parametrize("scenario", PASSING)
def test_the_scenario_passes(suite, scenario, tmp_path):
    (preload := tmp_path / "loopback.cjs").write_text(ON_LOOPBACK)
    command = ["node", "-r", preload, suite, "client", "--scenario", scenario, "--command", CLIENT]
    command += ["--timeout", "100000"]
    for _ in range(3 if scenario == "sse-retry" else 1):  # it allows 200 ms, which a busy machine can miss
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        if done.returncode == 0:
            break
    said = done.stdout + done.stderr
    assert done.returncode == 0 and " 0 failed, 0 warnings" in said, said
