"""`turnlog mcp`: sign in to an MCP server, and out again."""

import argparse
import os
from functools import partial
from typing import TYPE_CHECKING

from turnlog.cli.flags import SETTING_SOURCES, read_mcp_config
from turnlog.cli.printing import say

if TYPE_CHECKING:
    from turnlog.tools.mcp.config import Entry, Launch


def mcp_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("login", "logout"))
    parser.add_argument("name", help="a server's name in this folder or in --mcp-config, or its URL")
    parser.add_argument("--mcp-config", action="extend", type=read_mcp_config, default=[], metavar="JSON|FILE")
    parser.add_argument("--scope", action="append", default=[], help="also ask for this scope")


def mcp_command(args: argparse.Namespace) -> int:
    import asyncio

    from turnlog.config.servers import import_client
    from turnlog.events.errors import ConfigError

    launch = _launch(args)
    import_client()
    from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

    from turnlog.store import master_key
    from turnlog.tools.mcp import oauth

    master = master_key()
    try:
        if args.action == "login":
            asyncio.run(oauth.login(launch, master, args.scope))
            say(f"Signed in to {launch.masked(args.name)}.")
        elif asyncio.run(oauth.logout(launch, master)):
            say("Signed out.")
        else:
            say("You were not signed in. A sign-in that is sealed under a master key needs its TURNLOG_KEY_FILE.")
    except PreRegistrationRequiredError as error:
        raise ConfigError(
            f"register a client with {error.issuer}, with the redirect URI http://localhost:PORT/callback, "
            'and add "oauth": {"clientId": ID, "callbackPort": PORT} to the server\'s entry'
        ) from None
    except OAuthError as error:
        raise ConfigError(launch.masked(f"the {args.action} to {args.name} failed: {error}")) from None
    return 0


def _launch(args: argparse.Namespace) -> "Launch":
    from turnlog.actors.secrets import Secrets
    from turnlog.config.environment import expand
    from turnlog.events.errors import ConfigError
    from turnlog.tools.mcp import config

    entry = config.Entry(url=args.name) if "://" in args.name else _entry(args)
    env = Secrets().without(os.environ)
    launch = config.launch_of(args.name, entry, os.getcwd(), env, partial(expand, variables=env))
    if problem := launch.problem or (launch.kind not in ("http", "sse") and "only a server with a url has a sign-in"):
        raise ConfigError(f"MCP server {args.name}: {problem}")
    return launch


def _entry(args: argparse.Namespace) -> "Entry":
    """Finds the entry that a session in this folder would use."""
    from turnlog.events.errors import ConfigError
    from turnlog.project.layout import Layout
    from turnlog.project.survey import Survey
    from turnlog.project.trust import Trust
    from turnlog.tools.mcp import config

    layout = Layout.of(".")
    survey = Survey.of(layout, SETTING_SOURCES, accepted=Trust.load().accepted(layout))
    entries: dict[str, Entry] = {}
    for given in (survey.servers(), *args.mcp_config):
        if isinstance(given, str):
            entries |= config.read_servers(given)
        else:
            entries |= {name: config.parse_entry(name, entry) for name, entry in given.items()}
    if args.name not in entries:
        withheld = any(item.kind == "MCP servers" for item in survey.findings.withheld)
        hint = "this folder's servers need `turnlog trust` first" if withheld else "give its URL, or --mcp-config"
        known = f" (there are: {', '.join(sorted(entries))})" if entries else ""
        raise ConfigError("; ".join([f"there is no MCP server {args.name}{known}", *survey.findings.warnings, hint]))
    return entries[args.name]
