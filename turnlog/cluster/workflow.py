"""A root session's workflow. It knows the session's id and how long to wait, and ends when there is nothing to do.

Temporal replays running workflows through this code, so a change to its commands needs `workflow.patched`.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "turnlog-run"
# A frozen node's open poll can swallow the retry as well, so a takeover can take twice the timeout.
TIMEOUT_HEARTBEATS = 2.5
_FIRST_HEARTBEAT_S = 2.0  # of the workflows that were started without one
HISTORY_EVENTS_MAX = 100


@workflow.defn(name="turnlog-session", sandboxed=False)
class SessionWorkflow:
    def __init__(self) -> None:
        self._called = False

    @workflow.signal
    def call(self) -> None:
        """The store has something for the session."""
        self._called = True

    @workflow.run
    async def run(self, session: str, heartbeat_s: float = _FIRST_HEARTBEAT_S) -> None:
        while workflow.info().get_current_history_length() < HISTORY_EVENTS_MAX:
            self._called = False
            wait_s = await self._place(session, heartbeat_s)
            if wait_s is None and not self._called:
                return
            if wait_s:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._called, timeout=wait_s)
        workflow.continue_as_new(args=[session, heartbeat_s])

    async def _place(self, session: str, heartbeat_s: float) -> float | None:
        """Has a node run the session. Returns the time until it must run again, if it must."""
        activity = workflow.start_activity(
            ACTIVITY,
            session,
            start_to_close_timeout=timedelta(days=3650),
            heartbeat_timeout=timedelta(seconds=TIMEOUT_HEARTBEATS * heartbeat_s),
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.1), backoff_coefficient=1.0),
        )
        # Thousands of calls during one activity cost it that activity, and not its workflow.
        await workflow.wait_condition(lambda: activity.done() or workflow.info().is_continue_as_new_suggested())
        wait_s: float | None = activity.result() if activity.done() else 0.0
        return wait_s
