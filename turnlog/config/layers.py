"""Combines the layers of a session's options: the engine's, the session's own, and those of one run. It is pure."""

from typing import NamedTuple

from turnlog.config.options import Options, merged
from turnlog.events.content import Content, Json
from turnlog.events.permissions import policy_of
from turnlog.events.permissions.types import NARROW_MODES
from turnlog.events.state import State


class Layers(NamedTuple):
    engine: Json
    own: Json  # the session's, with the top layer in it as `this_run`

    @property
    def output_type(self) -> str:
        """Names the Python type of the output schema that is in force; empty if it has none."""
        layers = (self.own.get("this_run", {}), self.own, self.engine)
        return next((layer.get("output_type", "") for layer in layers if "output_schema" in layer), "")

    @property
    def run_servers(self) -> set[str]:
        """Names the MCP servers that live in one run's client."""
        return set(self.own.get("this_run", {}).get("mcp_servers", ()))

    def given(self, state: State, cwd: str) -> Json:
        """Returns the options in force, with what a session keeps from its log where no layer speaks."""
        own = dict(self.own)
        run = own.pop("this_run", {})
        given = merged(merged(self.engine, own), run)
        before = policy_of(state.config.policy) if state.logged_config else None
        given["cwd"] = given.get("cwd") or (before.cwd if before else cwd)
        if before and before.mode in NARROW_MODES:  # only saying so widens it
            given.setdefault("permission_mode", before.mode)
        if given.get("setting_sources"):  # a project's own commands work, so the built-in ones do too
            given.setdefault("slash_commands", True)
        return given


def logged(state: State) -> Layers:
    """Returns the layers that the session last ran under, which lack their private values."""
    config = state.logged_config
    return Layers(_known(config.options), _known(config.overrides)) if config else Layers({}, {})


def _known(content: Content | None) -> Json:
    layer: Json = content.value if content and content.available else {}
    return {name: value for name, value in layer.items() if name in Options.__struct_fields__}


def own_layer(state: State, earlier: Json, new: Json, run: str) -> Json:
    """Lays new options over a session's earlier ones. `run` identifies this engine's use of this session.

    Another engine's `this_run` holds only for the work that it left open. After that, the caller's own holds again,
    which comes as `standing`.
    """
    own, new = dict(earlier), dict(new)
    this_run, whose, standing = own.pop("this_run", {}), own.pop("run", ""), new.pop("standing", {})
    if whose != run and (state.status == "idle" or state.forked):
        this_run, whose = standing, run
    if this_run := {name: value for name, value in this_run.items() if name not in new}:
        own |= {"this_run": this_run, "run": whose}
    if "this_run" in new:
        new["run"] = run if new["this_run"] else ""
    return {name: value for name, value in (own | new).items() if value or name not in ("run", "output_type")}
