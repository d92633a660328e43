import pytest

from turnlog import ToolError, tool


@pytest.fixture
def deployed():
    """The targets that the `deploy` tool has run for."""
    return []


@pytest.fixture
def hooked(make_engine, deployed):
    """A session with these hooks and a tool named deploy."""

    @tool
    def deploy(target: str = "prod") -> str:
        deployed.append(target)
        if target == "nowhere":
            raise ToolError("no such target")
        return f"deployed {target}"

    def open_session(hooks, tools=(), **options):
        return make_engine(hooks=hooks, tools=[deploy, *tools], **options).session("s")

    return open_session
