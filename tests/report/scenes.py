"""A store with a session in each condition that an operator looks for."""

from audit.scenes import overwrite

from turnlog import Defer, tool
from turnlog.testing import HTTPError, call


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Give the money back."""
    return "Refunded."


@tool
def deploy() -> str:
    """Start the deployment."""
    raise Defer


TOOLS = [refund, deploy, "AskUserQuestion", "ExitPlanMode", "Agent"]
_QUESTION = {"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}
_REPLIES = {
    "Refund it": call("refund", order="A-7\n" * 100),
    "Deploy it": call("deploy"),
    "Delegate it": call("Agent", prompt="Deploy it", description="Deploy"),
    "Fail": HTTPError(400),
    "Ask me": call("AskUserQuestion", questions=[_QUESTION]),
    "Plan it": call("ExitPlanMode", plan="# Steps\n1. Look"),
}


def script(request):
    return next((reply for said, reply in _REPLIES.items() if request.text.endswith(said)), "The kiwi is ripe.")


def every_condition(engine):
    """Returns the number of the event at which the session "broken" is damaged."""
    engine.session("fine", labels={"tenant": "acme"}).run("Hello")
    engine.session("failed", labels={"tenant": "globex"}).run("Fail")
    engine.session("waiting").run("Refund it")
    doubtful, broken = engine.session("doubtful"), engine.session("broken")
    doubtful.deny(doubtful.run("Deploy it").pending[0])
    doubtful.resume()
    broken.approve(broken.run("Refund it").pending[0], by="bob")
    broken.resume()
    [seq] = [event.seq for event in engine.log.events("broken") if event.type == "tool_finished"]
    overwrite(engine.log, "broken", seq, None, "contents")
    return seq
