"""Estimates the cost of requests whose usage the server never reported."""

from turnlog.actors.model import pricing
from turnlog.events import types as ev
from turnlog.events.state import State
from turnlog.events.transitions.session import requests_in_flight
from turnlog.events.usage import Usage


def prompt_tokens(state: State, request: ev.ModelRequested) -> int:
    return sum(block.tokens for block in request.extra) + state.context_tokens * (request.purpose != "side")


def work_lost(state: State, cause: ev.Loss, prices: pricing.Prices) -> ev.WorkLost:
    """Makes the event, with each lost request's prompt charged, so that restarts cannot spend past a budget."""
    estimates: dict[int, Usage] = {}
    for request in requests_in_flight(state):
        if pricing.has_price(request.model, prices, request.at):
            prompt = pricing.Reported(input_tokens=prompt_tokens(state, request))
            [estimates[request.request]] = pricing.charges(request.model, prompt, prices, request.at, incomplete=True)
    return ev.WorkLost(cause=cause, requests=tuple(estimates), usage=tuple(estimates.values()))
