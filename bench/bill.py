"""What compaction does to the bill: 160 steps with 5,000-token results, on the test server's simulated prices."""

import re

from common import sealed, source_text, table

from turnlog import Engine, tool
from turnlog import events as ev
from turnlog.testing import ScriptedAPI, call

STEPS = 160
TEXT = source_text()
CHARS = 19_300  # with its escapes, 5,000 of the server's tokens


@tool(read_only=True)
def fetch(page: int) -> str:
    """Fetch a page."""
    return TEXT[page * CHARS : (page + 1) * CHARS]


def bill(store, recall_every=0, **options):
    steps = iter(range(STEPS + 1))

    def script(request):
        step = next(steps)
        if step == STEPS:
            return "Done."
        if (
            recall_every
            and step % recall_every == recall_every - 1
            and (stub := re.search(rb"event=(\d+)", request.body))
        ):
            return [call("Recall", event=int(stub[1])), call("fetch", page=step)]
        return ["I will read the next page.", call("fetch", page=step)]

    with ScriptedAPI(script, think=True, keep=False) as api:
        with Engine(store, tools=[fetch], client=api.client(), **options) as engine:
            session = engine.session()
            result = session.run("Read every page.")
            events = session.events()
        assert not result.is_error and not api.refused and abs(result.cost_usd - api.cost_usd) < 1e-6
    requests = [event for event in events if isinstance(event, ev.ModelRequested)]
    missed = sum(served.missed_tokens for served, sent in zip(api.requests, requests, strict=True) if sent.cached)
    return api.cost_usd, sum(isinstance(event, ev.HistoryRewritten) for event in events), missed


with sealed() as folder:
    runs = {
        "Keeping everything": bill(folder / "all", clear_trigger_tokens=None, collapse_at=None),
        "Defaults": bill(folder / "default"),
        "Defaults, with a Recall every 20 steps": bill(folder / "recall", recall_every=20),
    }
whole = runs["Keeping everything"][0]
table(
    ["", "Cost", "Share", "Boundaries", "Cached tokens missed between boundaries"],
    [[name, f"${cost:.2f}", f"{cost / whole:.3f}", *rest] for name, (cost, *rest) in runs.items()],
)
