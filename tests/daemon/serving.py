"""A daemon on loopback, in this process or in its own, and a client for it."""

import asyncio
import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager

import httpx2
import uvicorn
from support import TURNLOG, eventually

from turnlog.daemon import Principal

TOKEN = "the-tests-own-token"
ADMIN = {Principal("ann", ["admin"]): TOKEN}


class Client(httpx2.Client):
    def __init__(self, url, token=TOKEN):
        super().__init__(base_url=url, headers={"authorization": f"Bearer {token}"}, timeout=30, verify=False)
        self.url = url

    def ok(self, method, path, status=200, **body):
        response = self.request(method, path, json=body or None)
        assert response.status_code == status, response.text
        return response.json()

    def create(self, id, **options):
        return self.ok("POST", "/v1/sessions", 201, id=id, options=options)

    def say(self, id, content="Go", **more):
        return self.ok("POST", f"/v1/sessions/{id}/messages", 202, content=content, **more)

    def until(self, id, status="idle", turns=1):
        def reached():
            session = self.ok("GET", f"/v1/sessions/{id}")
            return session["status"] == status and session["turns"] >= turns and session

        return eventually(reached)

    def log(self, id, kind=None):
        text = self.get(f"/v1/sessions/{id}/events?follow=false").text
        return [event for event in frames(text.split("\n")) if kind in (None, event["type"])]

    @contextmanager
    def following(self, id, **request):
        with self.stream("GET", f"/v1/sessions/{id}/events", **request) as response:
            assert response.status_code == 200
            yield frames(response.iter_lines())

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"turnlog_{name}"))

    def raw(self, request, receive_buffer=None):
        """A connection on which exactly these bytes have been sent."""
        connection = socket.socket()
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(20)
        connection.connect((self.base_url.host, self.base_url.port))
        connection.sendall(request.encode())
        return connection


def frames(lines):
    fields = {}
    for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
            continue
        if "data" in fields:
            data = json.loads(fields["data"])
            assert (fields["event"], int(fields.get("id", 0))) == (data["type"], data.get("seq", 0))
            yield data
        fields = {}


def through(stream, kind):
    """Frames, up to the first of this kind."""
    heard = []
    for frame in stream:
        heard.append(frame)
        if frame["type"] == kind:
            return heard
    raise AssertionError(f"the stream ended with no {kind}: {heard[-1:]}")


def failure(response):
    return response.status_code, response.json()["error"]["type"]


class QuickServer(uvicorn.Server):
    """It stops without uvicorn's pauses, which would be most of a test's time."""

    async def main_loop(self):
        await asyncio.to_thread(self.ended.wait)

    async def shutdown(self, sockets=None):
        self.servers[0].close()
        await self.lifespan.shutdown()
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@contextmanager
def served(app, prefix="", port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = QuickServer(uvicorn.Config(app, log_config=None, ws="none", lifespan="on", access_log=False))
        server.ended = threading.Event()
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        thread.start()
        try:
            eventually(lambda: server.started)
            with Client(url) as client:
                yield client
        finally:
            server.ended.set()
            thread.join()


@contextmanager
def spawned(*flags, env=None, cwd=None):
    """`turnlog serve`. The client has its `process`, and `logs`, which reads the rest of them once it has ended."""
    env = os.environ | ({"TURNLOG_TOKEN": TOKEN} if env is None else env)
    command = [*TURNLOG, "serve", "--port", "0", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, cwd=cwd, text=True, **pipes) as process:
        try:
            first = process.stderr.readline()
            assert "listening" in first, first
            with Client(json.loads(first)["url"]) as client:
                client.process, client.logs = process, lambda: [json.loads(line) for line in process.stderr]
                yield client
        finally:
            process.kill()
