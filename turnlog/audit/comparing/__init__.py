"""Runs recorded sessions' inputs under another prompt, model or rules, with a real model and recorded tool results.

recording  a session as turns of inputs and calls, read through the views
standins   tools, an approver and hooks that answer from the recording
trial      runs those inputs again on a scratch store, with the stand-ins
results    what callers get, and how two runs are compared
"""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import msgspec

from turnlog.audit.comparing.recording import Recording
from turnlog.audit.comparing.results import Compared, compared
from turnlog.audit.comparing.trial import EnginePort, SharedBudget, Trial
from turnlog.audit.history import check_root
from turnlog.audit.progress import Progress, silent
from turnlog.audit.reporting.pages import page
from turnlog.audit.selection import records
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.events.permissions.grammar import INERT
from turnlog.store import Log
from turnlog.views import Call

BUDGET_USD = 5.0
PARALLEL = 4
PARALLEL_MAX = 64


def compare(
    log: Log,
    sessions: str | Iterable[str],
    engine: EnginePort,
    *,
    budget_usd: float | None = BUDGET_USD,
    parallel: int = PARALLEL,
    run_hooks: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> list[Compared]:
    """Give each session's inputs to `engine`'s model, and compare the calls with those recorded. No store is changed.

    No tool and no approver runs: their answers come from the recording, and so do the hooks' verdicts on calls.

    budget_usd: for all the sessions together. Those that it does not cover are "incomplete".
    run_hooks: run the engine's real hooks, which may act.
    options: laid over the engine's options and each session's own, such as `model` or `system_prompt`.
    """
    if budget_usd is not None and not 0 < budget_usd < math.inf:
        raise ConfigError("the budget must be a positive number of dollars")
    if not 1 <= parallel <= PARALLEL_MAX:
        raise ConfigError(f"parallel must be from 1 to {PARALLEL_MAX}")
    ids = list(dict.fromkeys([sessions] if isinstance(sessions, str) else sessions))
    for id in ids:  # a slip in the last id should not be found after the others have been paid for
        log.head(check_root(id, "compare"))
    options, budget = engine.resolver.own_options(options), SharedBudget(budget_usd)

    def run(id: str) -> Compared:
        try:
            recording = Recording.of(log, id)
        except TurnlogError as error:
            return Compared(session=id, verdict="incomplete", problem=str(error))
        trial = Trial(engine, recording, options, budget, run_hooks)
        result = compared(recording, trial.run(), trial.problem)
        calls = (call for exchange in recording.exchanges for call in exchange.calls)
        try:
            gap = result.verdict == "same" and next(_delegated_changes(log, calls), "")
        except TurnlogError as error:
            gap = str(error)
        return msgspec.structs.replace(result, verdict="incomplete", problem=gap) if gap else result

    with ThreadPoolExecutor(parallel, "turnlog-compare") as pool:
        try:
            futures = [pool.submit(run, id) for id in ids]
            progress("comparing sessions", 0, len(ids))
            for done, _ in enumerate(as_completed(futures), 1):
                progress("comparing sessions", done, len(ids))
            return [future.result() for future in futures]
        finally:
            budget.stop("the comparison was interrupted")
            pool.shutdown(cancel_futures=True)


def _delegated_changes(log: Log, calls: Iterable[Call]) -> Iterator[str]:
    """Names the changing calls of subagents. They are not run again, so nothing shows that they would be the same."""
    for id in (call.subagent for call in calls if call.subagent and log.backend.head(call.subagent)):
        own = [record for record in records(log, id) if isinstance(record, Call) and record.ran]
        for call in own:
            if not (call.read_only or call.tool in INERT):
                yield f"the subagent {id} called {call.tool}, and a subagent's calls are not compared"
        yield from _delegated_changes(log, own)


def comparison_page(results: Iterable[Compared]) -> str:
    """Returns one HTML page that shows each session's two runs side by side."""
    return page(["compare.css", "compare.js"], data=msgspec.to_builtins(list(results))).html
