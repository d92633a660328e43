"""The one place that knows an engine's secret values. Whatever writes to a log or an inbox masks with it.

The engine's own credentials (the model's, the daemon's, the store's) are kept from every child process, and masked in
all content. Other secrets are masked in what tools, files, hooks and errors say. What the user or the model wrote is
left alone, since a call must run with the input that it was given.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from turnlog.actors.masking import MASK, Masker, secret_values
from turnlog.events import types as ev
from turnlog.events.chain import Sealer
from turnlog.events.content import Content, contents_of, encode, map_content
from turnlog.store.backend import Backend
from turnlog.store.log import root_of

__all__ = ["MASK", "Secrets"]

E = TypeVar("E", bound=ev.Event)
CREDENTIAL_CHARS_MIN = 12  # masking a placeholder such as "test" would mangle ordinary text
ROTATED_MAX = 8
_CREDENTIAL = re.compile(
    r"ANTHROPIC_\w*(KEY|TOKEN|TOKEN_FILE|SECRET|CUSTOM_HEADERS)|AWS_BEARER_TOKEN_BEDROCK|CLAUDE_CODE_OAUTH_TOKEN"
    r"|OTEL_EXPORTER_OTLP_\w*HEADERS|TURNLOG_TOKEN\w*|TURNLOG_WEBHOOK_SECRET"
)
_CLOUD_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|HEADER)$")  # the rest are ids, paths and addresses
_CLIENT_FIELDS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
# The parts of each event that hold what tools, files, hooks and errors say.
_OUTPUT: dict[type[ev.Event], Callable[..., object]] = {
    ev.ToolFinished: lambda event: (event.result, event.traces and event.traces.notices),
    ev.CallResolved: lambda event: event.result,
    ev.RunStarted: lambda event: event.problem,
    ev.LateResult: lambda event: event.result,
    ev.TaskFinished: lambda event: (event.notice, event.output),
    ev.CallChecked: lambda event: event.problem,
    ev.WritePlanned: lambda event: event.plan,
    ev.HookRequested: lambda event: event.held and _OUTPUT[type(event.held)](event.held),
    ev.HookFinished: lambda event: (event.reason, event.context, event.report, event.warning),
    ev.InputPrepared: lambda event: (event.blocks, event.instructions, event.problem),
    ev.NoticesQueued: lambda event: event.blocks,
    ev.LookupFinished: lambda event: event.blocks,
    ev.MessagesSeeded: lambda event: event.blocks,
    ev.ModelFailed: lambda event: event.message,
    ev.SummaryFailed: lambda event: event.why,
    ev.TurnStopping: lambda event: event.detail,
}


class Secrets:
    def __init__(self, store: Backend | None = None) -> None:
        self.variables: set[str] = set()  # to keep from child processes, beyond the model's and the daemon's
        self.cloud: frozenset[str] = frozenset()  # the model's cloud's variables, which a child gets only by name
        self._credentials: tuple[str, ...] = ()
        self.encoded_credentials: tuple[bytes, ...] = ()
        self._rotating: dict[str, list[str]] = {}
        self._environment: dict[str, str] = {}
        self._inherited: frozenset[str] = frozenset()
        self._sessions: dict[str, list[frozenset[str] | None]] = {}  # by root; None: it masks only credentials
        self._maskers: dict[str, Masker] = {}  # by root, and under "" for sessions with no secrets of their own
        for name, value in os.environ.items():
            if _CREDENTIAL.fullmatch(name) and not name.endswith("_FILE"):
                self.add(value)
        if store:
            self.variables.update(store.credential_variables)
            for value in store.credentials:
                self.add(value)
        self._read_environment()

    def add(self, value: object) -> None:
        """Take note of one of the engine's own credentials."""
        if isinstance(value, str) and len(value := value.strip()) >= CREDENTIAL_CHARS_MIN:
            self._credentials = tuple(sorted({*self._credentials, value}, key=len, reverse=True))
            self.encoded_credentials = tuple(encode(secret)[1:-1] for secret in self._credentials)
            self._maskers = {}

    def add_rotating(self, owner: str, value: str) -> None:
        """Take note of a token that is replaced again and again. Only an owner's latest few stay masked."""
        if value in (recent := self._rotating.setdefault(owner, [])):
            return
        recent.append(value)
        if len(recent) > ROTATED_MAX:
            oldest = recent.pop(0)
            self._credentials = tuple(secret for secret in self._credentials if secret != oldest)
        self.add(value)

    def add_from(self, client: object) -> None:
        for name in _CLIENT_FIELDS:
            self.add(getattr(client, name, None))

    def add_cloud(self, variables: Iterable[str]) -> None:
        """Take note of the variables that sign the engine in to its model's cloud."""
        self.cloud = frozenset(variables)
        for name in filter(_CLOUD_SECRET.search, self.cloud):
            self.add(os.environ.get(name))

    def register(self, session: str, values: Iterable[str], *, masks: bool = True) -> Callable[[], None]:
        """Mask these values in a session and its subagents, until the function that is returned is called."""
        self._read_environment()
        root, entry = root_of(session), frozenset(values) if masks else None
        if entry == frozenset() and root not in self._sessions:
            return lambda: None
        self._sessions.setdefault(root, []).append(entry)
        self._maskers.pop(root, None)

        def release() -> None:
            self._sessions[root].remove(entry)
            self._maskers.pop(root, None)
            if not self._sessions[root]:
                del self._sessions[root]

        return release

    def _read_environment(self) -> None:
        """Programs often load a .env file after they have made their engine."""
        if (environment := dict(os.environ)) != self._environment:
            self._environment, self._maskers = environment, {}
            self._inherited = frozenset(secret_values(environment))

    def of(self, session: str) -> Masker:
        """The masker for what a session's tools, files, hooks and errors say."""
        maskers = self._maskers  # on another thread, this must not put an outdated masker among newer ones
        entries = self._sessions.get(root_of(session), [])
        key = root_of(session) if entries else ""
        if (masker := maskers.get(key)) is None:
            if entries and entries[-1] is None:
                masker = Masker(self._credentials, shapes=False)
            else:
                masker = Masker(self._inherited.union(self._credentials, *filter(None, entries)))
            maskers[key] = masker
        return masker

    def sealer(self, session: str) -> Sealer:
        """A sealer that masks each event on its way into this session's log."""
        return Sealer(os.urandom, partial(self.masked, session))

    def masked(self, session: str, event: E) -> E:
        """The event as it may be stored."""
        parts = _OUTPUT.get(type(event))
        output = {id(content) for content in contents_of(parts(event))} if parts else ()
        changed: dict[int, Content] = {}
        for content in contents_of(event):
            if content.seq:  # it is in the log already
                continue
            data = content.data
            if id(content) in output and (value := self.of(session).json(said := content.value)) != said:
                data = encode(value)
            if (data := self.mask(data)) != content.data:
                changed[id(content)] = Content.encoded(data)
        return map_content(event, lambda content: changed.get(id(content), content)) if changed else event

    def mask(self, data: bytes) -> bytes:
        """Mask the engine's own credentials in JSON."""
        for secret in self.encoded_credentials:
            data = data.replace(secret, MASK.encode())
        return data

    def without(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment for a child process: it has none of the engine's own credentials, apart from `cloud`."""
        return {
            name: value
            for name, value in environment.items()
            if name not in self.variables
            and not _CREDENTIAL.fullmatch(name)
            and (name in self.cloud or not any(secret in value for secret in self._credentials))
        }
