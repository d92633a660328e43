"""`EngineTracer` gives each loaded session its spans, if there is a provider. No fault in tracing reaches a turn."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Context
from typing import TYPE_CHECKING, Any

from turnlog.actors import logs
from turnlog.actors.feeds import Item
from turnlog.actors.handle import SessionHandle
from turnlog.actors.tracer import Tracer
from turnlog.events.errors import ConfigError
from turnlog.events.types import Event
from turnlog.propagation import current_traceparent, global_provider
from turnlog.store.log import SUBAGENT_MARK

if TYPE_CHECKING:
    from turnlog.tracing.spans import SessionSpans


class EngineTracer(Tracer):
    def __init__(self, provider: Any) -> None:
        if provider is not None and not callable(getattr(provider, "get_tracer", None)):
            raise ConfigError(f"tracer_provider must be an OpenTelemetry TracerProvider, not {type(provider).__name__}")
        self.platform = "anthropic"
        self._given = provider
        self._sessions: dict[str, SessionSpans] = {}
        self._warned = False

    @property
    def provider(self) -> Any:
        """The engine's own provider, or else the global one, which can be set at any time. None if there is neither."""
        return self._given or global_provider()

    @contextmanager
    def joining(self, headers: Mapping[str, str]) -> Iterator[None]:
        """Makes the span that a request's headers name the current one, unless middleware has done so already."""
        if self.provider is None or current_traceparent():
            yield
            return
        from opentelemetry import context, propagate

        token = context.attach(propagate.extract(headers))
        try:
            yield
        finally:
            context.detach(token)

    def opened(self, session: SessionHandle) -> None:
        with self._guarded():
            if provider := self.provider:
                from turnlog.tracing.spans import SessionSpans

                parent = self._sessions.get(session.id.rpartition(SUBAGENT_MARK)[0])
                self._sessions[session.id] = SessionSpans(provider, self.platform, session, parent)

    def committed(self, session: str, items: Sequence[Item], caller: Context | None) -> None:
        if spans := self._sessions.get(session):
            with self._guarded():
                spans.take([item for item in items if isinstance(item, Event)], caller)

    def job_context(self, session: str, intent: Event, caller: Context) -> Context:
        if spans := self._sessions.get(session):
            with self._guarded():
                return spans.job_context(intent, caller)
        return caller

    def unloaded(self, session: str) -> None:
        if spans := self._sessions.pop(session, None):
            with self._guarded():
                spans.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Samplers and span processors are the application's code, and can raise."""
        try:
            yield
        except Exception as error:
            if not self._warned:
                logs.logger().warning("tracing failed, so spans may be missing", exc_info=error)
            self._warned = True
