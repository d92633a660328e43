"""The output of background commands while they run. It lives in memory, and goes when its session unloads."""

from weakref import WeakKeyDictionary

from turnlog.actors.executor.context import CallContext
from turnlog.actors.handle import SessionHandle
from turnlog.actors.masking import Masker
from turnlog.actors.processes import Capture
from turnlog.events.state import State
from turnlog.tools.builtin.command import OUTPUT_BYTES_MAX


class Output:
    def __init__(self, masker: Masker) -> None:
        self.capture = Capture(OUTPUT_BYTES_MAX, masker)
        self.waiters = 0
        self.left_to_waiters = False  # the last of it, which otherwise goes into the task's notice
        self._read = 0
        self._offered: dict[str, int] = {}  # by the id of the call that was given it

    def _unread(self, state: State, stop: int | None = None) -> str:
        """Returns the output that no result in the view holds. A call's response may have been withdrawn."""
        if self._offered:
            seen = (self._offered.get(block.id, 0) for block in state.view if block.kind == "tool_result")
            self._read = max([self._read, *seen])
            self._offered = {id: position for id, position in self._offered.items() if position > self._read}
        return self.capture.text(self._read, stop)

    def offer(self, call: CallContext) -> str:
        stop = self.capture.total if self.left_to_waiters else self.capture.settled
        text = self._unread(call.state, stop)
        self._offered[call.call_id] = stop
        return text

    def for_notice(self, state: State) -> str:
        self.left_to_waiters = self.waiters > 0
        return "" if self.left_to_waiters else self._unread(state)


_OUTPUTS: WeakKeyDictionary[SessionHandle, dict[int, Output]] = WeakKeyDictionary()


def output_of(call: CallContext, task: int) -> Output:
    """Returns the output buffer of a running task, and creates it on first use."""
    link = call.job.session
    outputs = _OUTPUTS[link] = {n: kept for n, kept in _OUTPUTS.get(link, {}).items() if link.state.task(n)}
    return outputs.setdefault(task, Output(call.masker))
