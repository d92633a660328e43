"""A stdio server that does what the official package would not let one do, and starts in a few milliseconds.

It takes its orders from files in its working folder: `tools.json`, `broken` and `stubborn`.
"""

import json
import os
import sys
import time


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def listing(cursor):
    tools = [{"name": "act", "inputSchema": {"type": "object", "properties": {"do": {"type": "string"}}}}]
    if cursor is not None:
        with open("tools.json") as file:
            return {"tools": json.load(file)}
    return {"tools": tools} | ({"nextCursor": ""} if os.path.exists("tools.json") else {})


def act(name, do=""):
    with open("calls", "a") as file:
        print(do, file=file)
    if do == "die":
        if not os.fork():  # a child that keeps the pipes open
            time.sleep(60)
        print(f"\x1b[2Jbad token {os.environ.get('TOKEN')}", file=sys.stderr, flush=True)
        os._exit(3)
    if do == "flood":
        print("x" * 30_000, flush=True)
    if do == "announce":
        send(method="notifications/tools/list_changed")
    if do == "argv":
        return {"content": [{"type": "text", "text": " ".join(sys.argv[1:])}]}
    if do == "structured":
        return {"content": [], "structuredContent": {"total": 3}}
    if do == "mixed":
        link = {"type": "resource_link", "name": "notes", "uri": "x://notes"}
        embedded = {"type": "resource", "resource": {"uri": "x://todo", "blob": "QnV5IG1pbGsu"}}
        return {"content": [link, embedded, {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}]}
    about = [os.getpid(), os.getcwd(), os.environ.get("WHO"), os.environ.get("ANTHROPIC_API_KEY")]
    return {"content": [{"type": "text", "text": {"about": json.dumps(about), "half": "a\ud83d"}.get(str(do), name)}]}


if os.path.exists("broken"):
    sys.exit("out of order")
print("Welcome! This line is not JSON.", flush=True)
print("Noise on stderr.", file=sys.stderr, flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"serverInfo": {"name": "rough", "version": "1"}, "instructions": "Handle with care."}
        send(id=request["id"], result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about})
    elif method == "tools/list":
        send(id=request["id"], result=listing(params.get("cursor")))
    elif method == "tools/call" and params["arguments"].get("do") != "hang":
        send(id=request["id"], result=act(params["name"], **params["arguments"]))
if os.path.exists("stubborn"):
    time.sleep(60)
