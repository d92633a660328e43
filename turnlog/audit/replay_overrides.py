"""Other options, laid over a session's logged ones for a replay."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from turnlog.config.options import checked, having, parse, resolved_models
from turnlog.events import permissions
from turnlog.events.content import Content
from turnlog.events.errors import ConfigError
from turnlog.events.models import NEWEST
from turnlog.events.permissions import Rule, policy_of
from turnlog.events.permissions.types import BEHAVIORS, NARROW_MODES
from turnlog.events.settings import Config, Settings
from turnlog.events.traits import Trait


class ReplayOverrides:
    def __init__(self, options: Mapping[str, Any]) -> None:
        given = checked(options)
        for name in sorted(given.keys() - {*Settings.__struct_fields__, *having(Trait.POLICY)}):
            raise ConfigError(f"a replay cannot suppose another {name}: only settings, rules, folders and the mode")
        self._options, self._given = parse(given), given
        for behavior in BEHAVIORS:
            for rule in given.get(behavior, ()):
                permissions.check_rule(rule, behavior)

    def over(self, config: Config) -> Config:
        """Rules and folders are added to the logged ones. The rest replace theirs."""
        options, policy = self._options, policy_of(config.policy)
        names = (self._given.keys() & Settings.__struct_fields__) - set(having(Trait.PER_AGENT) if config.agent else ())
        settings = {name: getattr(options, name) for name in names}
        planning = (options.permission_mode if "permission_mode" in self._given else policy.mode) == "plan"
        resolved = resolved_models(options, dict(config.settings.model_aliases) or NEWEST, planning=planning)
        settings |= {name: resolved[name] for name in names & resolved.keys()}
        rules = {kind: (*getattr(policy, kind), *map(Rule, getattr(options, kind))) for kind in BEHAVIORS}
        policy = replace(policy, folders=(*policy.folders, *map(os.path.realpath, options.add_dirs)), **rules)
        if "permission_mode" in self._given and not (config.agent and policy.mode in NARROW_MODES):
            policy = replace(policy, mode=options.permission_mode)
        return replace(config, settings=replace(config.settings, **settings), policy=Content.of(policy))
