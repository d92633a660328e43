"""The simulated model: it refuses what the API would, answers at random, and meets every kind of fault."""

from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from turnlog.events import render
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content, Json
from turnlog.events.failures import Failure, figures
from turnlog.events.invariants import Violation
from turnlog.events.machine import Entry
from turnlog.events.usage import Ledger, Usage
from turnlog.testing.server.message import signed_message
from turnlog.testing.server.script import Reply, thinking
from turnlog.testing.server.validation import refusal
from turnlog.testing.simulator.agent import Agent

_FAULTS: tuple[Failure, ...] = (
    *("overloaded",) * 4,
    *("cut", "cut", "stalled", "connection", "server_error", "rate_limit", "rate_limit"),
    *("history", "too_long", "too_large", "media", "output_cap", "spend_limit", "invalid", "no_room", "label_budget"),
)
_REJECTIONS = ("simulated", "eager_input_streaming", "container", "speed", "output_config.format", "task_budget")
_ODD_STOPS = ("max_tokens",) * 4 + ("refusal", "model_context_window_exceeded", "schema_enforcement_failed", "novel")


class Model:
    def __init__(self, random: Random, window: int | None) -> None:
        self._random = random
        self._window = window  # the real one, which may be smaller than the agent believes
        self._ids = 0
        self._fault: Failure | None = None
        self.fault_rate = 0.0
        self.call_rate = 0.0

    def respond(self, entry: Entry, request: ev.ModelRequested, agent: Agent) -> Iterator[ev.Event]:
        random, number = self._random, request.request
        if problem := refusal(b"".join(entry.body), window=self._window, betas=render.betas(entry.state, request)):
            if not problem.startswith("prompt is too long"):
                raise Violation(request.seq, f"the API would refuse this request: {problem}")
            asked, allowed = figures(problem)
            yield replace(self.failed(request, "too_long"), asked=asked, allowed=allowed)
            return
        message = signed_message(b"".join(entry.body), self._reply(entry, request, agent))
        blocks = [Block.of(block, "model", malformed=random.random() < 0.02) for block in message["content"]]
        while request.stream and blocks and random.random() < 0.4:
            yield ev.BlocksReceived(request=number, blocks=(blocks.pop(0),))
        # Faults come in runs, as outages do.
        lasting = self._fault if self.fault_rate and random.random() < 0.4 else None
        self._fault = lasting or (random.choice(_FAULTS) if random.random() < self.fault_rate else None)
        if self._fault:
            yield replace(self.failed(request, self._fault), blocks=tuple(blocks[:1]))
            return
        prompt, output = message["usage"]["input_tokens"], message["usage"]["output_tokens"]
        reply = ev.ModelResponded(
            request=number,
            blocks=tuple(blocks),
            stop_reason=random.choice(_ODD_STOPS) if random.random() < self.fault_rate else message["stop_reason"],
            usage=bill(request.model, prompt, output),
            context_tokens=prompt + output,
            container=Content.of(message["container"]["id"]) if "container" in message else None,
        )
        if entry.state.config.output_schema and message["stop_reason"] == "end_turn":
            bad = random.random() < 0.5
            reply = replace(reply, **{"output_problem" if bad else "output": Content.of("made up")})
        yield reply

    def failed(self, request: ev.ModelRequested, failure: Failure) -> ev.ModelFailed:
        random = self._random
        said = random.choice(_REJECTIONS) if failure == "invalid" else "simulated"
        limits: dict[Failure, int] = {"output_cap": request.max_tokens // 2, "no_room": 20_000}
        return ev.ModelFailed(
            request=request.request,
            failure=failure,
            message=Content.of(said),
            jitter=random.random(),
            retry_after_s=random.choice((0.0, 2.0, 4000.0)) if failure in ("rate_limit", "label_budget") else 0.0,
            allowed=limits.get(failure, 0),
            usage=bill(request.model, 10, 1) if failure in ("cut", "stalled", "cancelled") else (),
        )

    def _reply(self, entry: Entry, request: ev.ModelRequested, agent: Agent) -> Reply:
        random = self._random
        if request.purpose != "main":
            return Reply("" if random.random() < self.fault_rate else "In short: work.")
        view = list(entry.state.view)
        blocks = [_server_result(view[index]) for index in entry.state.view.unanswered_server_calls()]
        if random.random() < 0.6:
            blocks.append(thinking(random.choice(("", "Hmm.")), signed=random.random() > 0.05))
        if random.random() < 0.8:
            blocks.append({"type": "text", "text": random.choice(("Done.", "Next.", " ", "", "Prose." * 180))})
        if random.random() < self.call_rate / 20:
            id = self._id("mcptoolu")
            blocks.append({"type": "mcp_tool_use", "id": id, "name": "wire", "server_name": "bank", "input": {}})
            blocks.append({"type": "mcp_tool_result", "tool_use_id": id, "content": []})
        if random.random() < self.call_rate:
            blocks += [self._call(agent) for _ in range(random.choice((1, 1, 1, 2, 3, 5)))]
        if random.random() < self.call_rate / 10:
            paused = not any(block["type"] == "tool_use" for block in blocks)
            name = random.choice(("web_search", "code_execution"))
            blocks.append({"type": "server_tool_use", "id": self._id("srvtoolu"), "name": name, "input": {}})
            return Reply(blocks, stop_reason="pause_turn" if paused else "tool_use")
        return Reply(blocks)

    def _call(self, agent: Agent) -> Json:
        random = self._random
        name = random.choice(agent.specs).name if agent.specs and random.random() > 0.03 else "imagined"
        input = random.choice(agent.arguments.get(name) or [{"n": 1}, {"n": 2}])
        return {"type": "tool_use", "id": self._id("toolu"), "name": name, "input": input}

    def _id(self, prefix: str) -> str:
        self._ids += 1
        return f"{prefix}_{self._ids}"


def bill(model: str, input_tokens: int, output_tokens: int) -> Ledger:
    return (Usage(model, input_tokens, output_tokens, nanodollars=2000 * input_tokens + 10_000 * output_tokens),)


def _server_result(call: Block) -> Json:
    return {"type": f"{call.name}_tool_result", "tool_use_id": call.id, "content": []}
