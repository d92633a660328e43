"""What deferred loading saves: the same request with the definitions of MCP servers sent, and deferred.

    python bench/tool_search.py servers.json "create a page" "take a screenshot"

The servers are only asked for their tools. Each query is one search.
"""

import sys
import tempfile

from turnlog import Engine
from turnlog.testing import ScriptedAPI, call


def main(servers: str, *queries: str) -> None:
    searches = [call("ToolSearch", query=query) for query in queries]
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedAPI(["Done.", *searches, "Done."]) as api,
        Engine(store=folder, client=api.client(), mcp_config=[servers]) as engine,
    ):
        with_all = engine.session(defer_tools_above_tokens=None)
        with_all.run("Go.")
        inventory = with_all.state.config.inventory.value
        with_all.close()
        engine.session().run("Go.")
    whole, *deferred = api.requests
    connected = sum(server["status"] == "connected" for server in inventory["mcp_servers"])
    print(f"{connected} servers, {len(whole.tool_names)} tools", *inventory.get("warnings", ()), sep="\n")
    for label, request in zip(["all sent", "deferred", *(f"+ {q}" for q in queries)], [whole, *deferred], strict=True):
        share = len(request.body) / len(whole.body)
        print(f"{label:40} {len(request.body):9,} bytes {share:7.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
