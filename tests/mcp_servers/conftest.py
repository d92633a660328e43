import runpy
import socket
import sys
import threading
from pathlib import Path

import pytest
from support import eventually, result_texts

from turnlog.testing import call

HERE = Path(__file__).parent


@pytest.fixture
def rough():
    return {"command": sys.executable, "args": ["-IS", str(HERE / "rough_server.py")]}


@pytest.fixture
def shop_stdio():
    return {"command": sys.executable, "args": [str(HERE / "shop_server.py")]}


@pytest.fixture(scope="session")
def build_shop():
    return runpy.run_path(str(HERE / "shop_server.py"))["build"]


class Site:
    """The shop on loopback. `intercept` may answer a request with a status of its own."""

    def __init__(self, build):
        self._build, self.headers, self.intercept = build, [], lambda headers: None
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    def __enter__(self):
        import uvicorn

        streamable, sse = self._build().streamable_http_app(), self._build().sse_app()

        async def app(scope, receive, send):
            if scope["type"] == "http":
                self.headers.append(headers := {name.decode(): value.decode() for name, value in scope["headers"]})
                if scope["method"] == "POST" and (status := self.intercept(headers)):
                    await send({"type": "http.response.start", "status": status})
                    return await send({"type": "http.response.body"})
            return await (streamable if scope.get("path", "/mcp") == "/mcp" else sse)(scope, receive, send)

        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture(scope="module")
def running_site(build_shop):
    with Site(build_shop) as site:
        yield site


@pytest.fixture
def site(running_site):
    running_site.headers.clear()
    running_site.intercept = lambda headers: None
    return running_site


@pytest.fixture
def shop(site):
    return {"type": "http", "url": f"{site.url}/mcp"}


@pytest.fixture
def connect(make_engine):
    """A session with these servers, whose tools need no approval."""

    def open_session(servers, **options):
        return make_engine(mcp_servers=servers, **{"permission_mode": "bypassPermissions"} | options).session("s")

    return open_session


@pytest.fixture
def use(api):
    """Runs a turn in which the model calls one tool, and gives what it is told."""

    def run(session, tool, /, **arguments):
        api.script = [call(tool, **arguments), "Done."]
        assert session.run("go").text == "Done."
        return result_texts(api.requests[-1])[0]

    return run
