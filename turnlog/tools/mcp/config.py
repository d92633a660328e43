"""A server's entry in `.mcp.json`, and what it comes to in one session."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote

import msgspec

from turnlog.actors.masking import Masker, secret_values
from turnlog.events.content import encode
from turnlog.events.errors import ConfigError
from turnlog.tools.mcp import credentials

STARTUP_TIMEOUT_S = 30.0
CALL_TIMEOUT_S = 600.0
MESSAGE_BYTES_MAX = 64 << 20
_FILE_BYTES_MAX = 16 << 20
_SECRET_CHARS_MIN = 8
_KINDS = {"streamable-http": "http", "streamable_http": "http", "streamablehttp": "http"}

Milliseconds = Annotated[float, msgspec.Meta(gt=0)]
Scalar = str | int | float | bool
ReadOnlyTools = Literal["hinted"] | tuple[str, ...]


class OAuth(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    client_id: str = ""
    client_secret: str = ""
    private_key: str = ""  # PEM, in place of the secret
    signing_algorithm: str = "RS256"
    issuer: str = ""
    scopes: str | tuple[str, ...] | None = None
    callback_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    client_metadata_url: str = ""
    shared: bool = False  # the OS user's sign-in also serves sessions that run for other people

    def __post_init__(self) -> None:
        if self.grant == "client_credentials" and not (self.client_id and (self.client_secret or self.private_key)):
            raise ValueError("client credentials need a clientId, and a clientSecret or a privateKey")


class Entry(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    type: str = ""
    command: str = ""
    args: tuple[Scalar, ...] = ()
    env: dict[str, Scalar] = {}
    url: str = ""
    headers: dict[str, Scalar] = {}
    oauth: OAuth = OAuth()
    timeout: Milliseconds | None = None
    startup_timeout: Milliseconds | None = None
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    disabled: bool = False
    always_load: bool = False
    read_only_tools: ReadOnlyTools | None = None

    @property
    def kind(self) -> str:
        given = self.type.strip().lower()
        return _KINDS.get(given, given) or ("http" if self.url and not self.command else "stdio")


class BadEntry(Entry, frozen=True, kw_only=True):
    problem: str


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """With its references filled in, so it may hold secrets. A connection serves for as long as this stays equal."""

    name: str
    kind: str
    argv: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth = OAuth()
    protocol: str = "auto"
    startup_timeout_s: float = STARTUP_TIMEOUT_S
    call_timeout_s: float = CALL_TIMEOUT_S
    always_load: bool = False
    read_only_tools: ReadOnlyTools = ()
    personal: bool = True  # its session runs for the OS user, and not for a tenant or a daemon's client
    credentials: frozenset[str] = frozenset()  # masked in all that a session hears
    secrets: frozenset[str] = frozenset()  # those, and all other values that could be one; masked in failures
    problem: str = ""  # why it cannot be started

    @property
    def has_own_authorization(self) -> bool:
        return any(name.lower() == "authorization" for name in self.headers)

    @property
    def uses_sign_in(self) -> bool:
        return self.personal or self.oauth.shared

    def masked(self, text: str) -> str:
        """Masks the server's secrets in what it or the network said of a failure, since that is logged."""
        return Masker(self.secrets).text(text)


def read_servers(path: str) -> dict[str, Entry]:
    """Raises `ConfigError` for a bad file. A bad entry costs only its own server."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_FILE_BYTES_MAX + 1)
        if len(data) > _FILE_BYTES_MAX:
            raise ValueError(f"it is larger than {_FILE_BYTES_MAX >> 20} MB")
        document = json.loads(data)
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"cannot read the MCP configuration {path}: {getattr(error, 'strerror', error)}") from None
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise ConfigError(f'{path} must have the form {{"mcpServers": {{NAME: {{...}}}}}}')
    entries = {}
    for name, given in servers.items():
        try:
            entries[name] = parse_entry(name, given, f"{path}: ")
        except ConfigError as error:
            entries[name] = BadEntry(problem=str(error))
    return entries


def parse_entry(name: str, given: object, source: str = "") -> Entry:
    """Raises `ConfigError`, whose message begins with `source`."""
    try:
        entry = msgspec.json.decode(encode(given), type=Entry)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source}bad MCP server {name!r}: {error}") from None
    needed = {"stdio": "command", "http": "url", "sse": "url"}.get(entry.kind)
    if needed and not (entry.disabled or getattr(entry, needed).strip()):
        raise ConfigError(f"{source}bad MCP server {name!r}: it has no {needed}")
    tools = given.get("tools") if isinstance(given, dict) else None
    if isinstance(tools, list) and any(isinstance(tool, dict) for tool in tools):
        raise ConfigError(f"{source}turnlog does not support the tool policies of the MCP server {name}: use rules")
    if credentials.was_masked(given):
        problem = "the log does not keep the credential in its entry: give the entry again, or use ${NAME} in it"
        return BadEntry(problem=problem, disabled=entry.disabled)
    return entry


def launch_of(
    name: str, entry: Entry, cwd: str, env: dict[str, str], expand: Callable[[str], str], *, personal: bool = True
) -> Launch:
    """Expands a server's entry. A variable that is not set becomes the `problem` of this server alone."""

    def text(value: Scalar) -> str:
        return expand(value) if isinstance(value, str) else encode(value).decode()

    if isinstance(entry, BadEntry):
        return Launch(name=name, kind=entry.kind, problem=entry.problem)
    try:
        argv = tuple(map(text, (entry.command, *entry.args))) if entry.kind == "stdio" else ()
        own = {key: text(value) for key, value in entry.env.items()}
        headers = {key: text(value).strip() for key, value in entry.headers.items()}
        url = text(entry.url).strip()
        fields = msgspec.structs.asdict(entry.oauth)
        fields |= {key: expand(value) for key, value in fields.items() if isinstance(value, str)}
        oauth = OAuth(**fields)
        startup_s = _seconds(entry.startup_timeout, env, "MCP_TIMEOUT") or STARTUP_TIMEOUT_S
        call_s = _seconds(entry.timeout, env, "MCP_TOOL_TIMEOUT") or CALL_TIMEOUT_S
    except (ConfigError, ValueError) as error:
        return Launch(name=name, kind=entry.kind, problem=str(error))
    referred = [env.get(variable, "") for variable in re.findall(r"\$\{(\w+)", encode(entry).decode())]
    values = {*referred, *own.values(), *headers.values(), *(value.rpartition(" ")[2] for value in headers.values())}
    written = {oauth.client_secret, oauth.private_key}
    written |= {form for found in credentials.found_in([url, *argv]) for form in (found, unquote(found))}
    written |= {*secret_values(own), *secret_values(headers)}
    values |= written
    hints: ReadOnlyTools = "hinted" if entry.kind == "sdk" else ()  # such a server is the user's own code
    return Launch(
        name=name,
        kind=entry.kind,
        argv=argv,
        env=env | own if argv else {},
        cwd=cwd,
        url=url,
        headers=headers,
        oauth=oauth,
        credentials=frozenset(value for value in written if len(value) >= _SECRET_CHARS_MIN),
        always_load=entry.always_load,
        read_only_tools=hints if entry.read_only_tools is None else entry.read_only_tools,
        personal=personal,
        protocol=entry.protocol,
        startup_timeout_s=startup_s,
        call_timeout_s=call_s,
        secrets=frozenset(value for value in values if len(value) >= _SECRET_CHARS_MIN),
    )


def _seconds(milliseconds: float | None, env: Mapping[str, str], variable: str) -> float:
    try:
        return (
            milliseconds or msgspec.convert(env.get(variable) or None, Milliseconds | None, strict=False) or 0
        ) / 1000
    except msgspec.ValidationError:
        raise ConfigError(f"{variable} must be a positive number of milliseconds") from None
