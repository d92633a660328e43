"""From flags to an open engine and the session that they name.

Flags become the session's own options, so they are logged and later runs carry on with them. The few that belong
to one run go under `this_run`: they hold for whoever finishes a turn that this run leaves open, and no further.
"""

import argparse
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from turnlog.cli.collector import paused_collector
from turnlog.cli.flags import DEFAULT_OPTIONS, options_from
from turnlog.cli.printing import label_flag
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, TurnlogError

if TYPE_CHECKING:
    from turnlog.engine import Engine
    from turnlog.events.state import State
    from turnlog.events.types import Event
    from turnlog.session import Session
    from turnlog.store import Head, Log

_PAGE_EVENTS = 256
_ONLY_GROW = ("deny", "ask")


class NothingToContinue(TurnlogError):
    pass


def add_session_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the session")
    which = group.add_mutually_exclusive_group()
    which.add_argument("-r", "--resume", metavar="ID", help="carry on with this one")
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help="or with the one last used here")
    which.add_argument("--no-session-persistence", dest="temporary", action="store_true", help="keep nothing")
    group.add_argument("--session-id", metavar="ID", help="open this one, or create it")
    label_flag(group, "a new session gets it, and one that exists must have it; repeat for more")
    group.add_argument("--fork-session", action="store_true", help="carry on in a branch, under a new id")
    group.add_argument("--resume-session-at", metavar="UUID", help="branch after this stream-json message")


@dataclass
class Launch:
    engine: "Engine"
    session: "Session"
    state: "State"  # as it was found
    unfinished: bool  # it has an open turn or waiting input
    this_run: Json  # what this run's own turns get
    in_force: Json  # the same, or what the unfinished turn began with
    given: Json  # the labels and lasting options that `session` was opened with

    def begin_own_turns(self) -> None:
        """Call it once what was unfinished has ended, so that an earlier run's options end with it."""
        if self.unfinished:
            self.in_force, self.unfinished = self.this_run, False
            self.session.configure(**self.changing())

    def changing(self, **options: Any) -> Json:
        """What to give `session.configure` for these options, so that one run's still end with it."""
        lasting, this_run = split_off_this_run(options)
        for layer in (self.this_run, self.in_force):
            if "permission_mode" in lasting:
                layer.pop("permission_mode", None)
            layer.update(this_run)
        return lasting | {"this_run": dict(self.in_force)}


@contextmanager
def open_session(
    args: argparse.Namespace,
    *,
    on_ask: str | None = None,
    options: Mapping[str, Any] | None = None,
    takes_over: bool = False,
    only_posts: bool = False,
    **live: Any,
) -> Iterator[Launch]:
    """`args` has the engine flags and the session flags. `on_ask` is the default for that flag, `options`
    are added to the flags' own, and `live` goes to the `Engine`: its approver and hooks. With
    `takes_over`, work that an earlier run left running gets this run's options and not that one's. With `only_posts`,
    no turn will run here, so the conversation is not read."""
    from turnlog.audit.history import outstanding
    from turnlog.config.options import merged
    from turnlog.engine import Engine
    from turnlog.events.state import State
    from turnlog.store import open_log
    from turnlog.store.temporary import temporary_log

    _check(args)
    lasting, this_run = split_off_this_run(merged(options_from(args), dict(options or {})))
    if args.temporary and this_run.get("on_ask") == "park":
        raise ConfigError("a turn cannot be parked with --no-session-persistence, since nothing would be left of it")
    with ExitStack() as stack:
        stack.enter_context(paused_collector())
        log = stack.enter_context(
            temporary_log(named=True) if args.temporary else open_log(args.store, create=not args.resume)
        )
        labels = getattr(args, "labels", {})
        id = args.resume or (_newest(log, lasting.get("cwd", "."), labels) if args.latest else args.session_id)
        exists = args.resume or (id and log.backend.head(id))
        state = State() if not exists else outstanding(log, id) if only_posts else log.state(id)
        # A program's session gains none of the command line's tools and settings by being opened here.
        defaults = {} if state.logged_config and state.config.options else DEFAULT_OPTIONS
        engine = stack.enter_context(Engine(log, inherit=True, **defaults, **live))
        engine.resolver.stands_in = "hooks" not in live  # an SDK client is the session's own program
        if args.fork_session:
            fork = engine.session(id, labels=labels).fork(
                _fork_point(log, id, args.resume_session_at), id=args.session_id
            )
            id, state = fork.id, fork.state

        logged = own_options(state)
        lasting |= merged({name: logged[name] for name in _ONLY_GROW if name in logged and name in lasting}, lasting)
        unfinished = bool(state.seq) and (state.status != "idle" or bool(log.backend.inbox(id)))
        ours = ({"on_ask": on_ask} if on_ask else {}) | this_run
        earlier = logged.get("this_run", {}) if state.status != "idle" else {}
        earlier.pop("mcp_servers", None)  # they lived in that run's client
        if "permission_mode" in lasting:
            earlier.pop("permission_mode", None)
        limits = {name: value for name, value in this_run.items() if name != "output_schema"}  # that is for our prompt
        in_force = merged(earlier, limits) if unfinished and (state.status == "parked" or not takes_over) else ours
        lasting["this_run"] = in_force
        session = engine.session(id, labels=labels, **lasting)
        yield Launch(engine, session, state, unfinished, ours, in_force, {"labels": labels, **lasting})


def own_options(state: "State") -> Json:
    """Returns the session's own options, as they are logged."""
    from turnlog.config import layers

    return layers.logged(state).own


def split_off_this_run(options: Json) -> tuple[Json, Json]:
    """The options that last, and those that belong to this run."""
    from turnlog.config.options import having
    from turnlog.events.traits import Trait

    lasting = dict(options)
    this_run = dict(lasting.pop("this_run", {}))
    this_run |= {name: lasting.pop(name) for name in options if name in having(Trait.ONE_RUN)}
    if lasting.get("permission_mode") == "bypassPermissions":
        this_run["permission_mode"] = lasting.pop("permission_mode")
    servers = lasting.get("mcp_servers", {})
    if hosted := {name: one for name, one in servers.items() if isinstance(one, dict) and one.get("type") == "sdk"}:
        this_run["mcp_servers"] = hosted
        lasting["mcp_servers"] = {name: one for name, one in servers.items() if name not in hosted}
    return lasting, this_run


def _check(args: argparse.Namespace) -> None:
    from turnlog.store.log import check_id

    for id in (args.resume, args.session_id):
        if id is not None:
            check_id(id)
    carries_on = args.resume or args.latest
    if args.fork_session and not carries_on:
        raise ConfigError("--fork-session needs --resume or --continue")
    if args.session_id and carries_on and not args.fork_session:
        raise ConfigError("with --resume or --continue, --session-id names a branch, so it needs --fork-session")
    if args.resume_session_at and not args.fork_session:
        raise ConfigError("--resume-session-at needs --fork-session, since a log is never cut short")


def _newest(log: "Log", cwd: str, labels: Mapping[str, str]) -> str:
    """Finds the session in this folder that was last given input at the command line."""
    from turnlog.config.builder import folder_digest

    folder = folder_digest(os.path.expanduser(cwd))
    here = [head for head in log.roots(labels) if head.folder == folder]
    latest_at, latest = 0.0, ""
    for head in sorted(here, key=lambda head: -head.updated_at):
        if head.updated_at < latest_at:
            break
        given = _last_input(log, head)
        # Only the command line gives a session `this_run`.
        if given and given.at > latest_at and "this_run" in own_options(log.state(head.session, given.seq)):
            latest_at, latest = given.at, head.session
    if not latest:
        raise NothingToContinue(f"there is no session to continue in {os.path.abspath(cwd)}")
    return latest


def _last_input(log: "Log", head: "Head") -> "Event | None":
    """Reads back from the end, as far as the session's own events go."""
    for upto in range(head.seq, head.fork_seq, -_PAGE_EVENTS):
        page = log.events(head.session, max(upto - _PAGE_EVENTS, head.fork_seq), upto, content=False)
        if inputs := [event for event in page if event.type == "input_received"]:
            return inputs[-1]
    return None


def _fork_point(log: "Log", session: str, uuid: str | None) -> int | None:
    from turnlog.protocol.ids import point_of

    return point_of(log, session, uuid) if uuid else None
