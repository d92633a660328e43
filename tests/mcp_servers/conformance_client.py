"""The client that the MCP conformance suite runs. It does what a user would, through the library and the command.

It writes the server's entry, has a scripted model call every tool, and signs in whenever turnlog says to.
"""

import json
import os
import re
import shlex
import socket
import sys
import urllib.request
import webbrowser

from turnlog import Engine
from turnlog.cli import main
from turnlog.testing import ScriptedAPI, call

ARGUMENTS = {"mcp__it__add_numbers": {"a": 2, "b": 3}}
SIGN_INS_MAX = 3


def entry_for(url, scenario, given):
    names = {
        "client_id": "clientId",
        "client_secret": "clientSecret",
        "private_key_pem": "privateKey",
        "signing_algorithm": "signingAlgorithm",
    }
    oauth = {ours: given[theirs] for theirs, ours in names.items() if theirs in given}
    if "client-credentials" in scenario:
        oauth["grant"] = "client_credentials"
    if "cimd" in scenario:  # only a name: nothing fetches it
        oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
        with socket.create_server(("127.0.0.1", 0)) as free:  # such a document lists one fixed redirect URI
            oauth["callbackPort"] = free.getsockname()[1]
    return {"url": url, "oauth": oauth}


def attempt(engine, api, entry):
    """Returns all that turnlog said of the server."""
    session = engine.session(mcp_servers={"it": entry})
    config = session.configure().config
    said = config.inventory.value.get("warnings", [])
    for name in (spec.name for spec in config.tools if spec.source == "mcp"):
        api.script = [call(name, **ARGUMENTS.get(name, {})), "Done."]
        for question in session.run("Go").pending:
            session.approve(question)
            session.resume()
        said.append(api.requests[-1].text)
    session.close()
    return "\n".join(said)


def run(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    entry = entry_for(url, os.environ["MCP_CONFORMANCE_SCENARIO"], given)
    webbrowser.open = lambda page: urllib.request.urlopen(page).close()  # the suite's sign-in page approves at once
    with ScriptedAPI() as api, Engine(store="store", client=api.client(), allow=["mcp__it"]) as engine:
        for _ in range(SIGN_INS_MAX):
            print(said := attempt(engine, api, entry))
            if issuer := re.search(r"the server names '(.*)'", said):  # the suite gives credentials without it
                entry["oauth"]["issuer"] = issuer[1]
            elif login := re.search(r"`turnlog (mcp login .*)`", said):
                if main([*shlex.split(login[1]), "--mcp-config", json.dumps({"mcpServers": {"it": entry}})]):
                    return 1
            else:
                return int("is not available" in said)
    return 1


if __name__ == "__main__":
    sys.exit(run(sys.argv[-1]))
