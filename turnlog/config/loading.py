"""The I/O round a session's assembly: its files, the environment of its open turn, and what the store keeps for it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from turnlog.actors.masking import secret_values
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import SessionResources
from turnlog.actors.services import Services
from turnlog.config import agents, assembly, environment, layers, needs, output, private, prompts
from turnlog.config.builder import ConfigBuilder, folder_digest
from turnlog.config.environment import Variables
from turnlog.config.layers import Layers
from turnlog.config.options import having
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import policy_of
from turnlog.events.state import State
from turnlog.events.traits import Trait
from turnlog.store import Log, StoreError, secrets
from turnlog.store.backend import Put


def overrides_for_copy(services: Services, state: State) -> Json:
    """Returns a session's lasting options, private values included, to give to a new session. It blocks."""
    own = private.restored(services, state.session, layers.logged(state).own)
    needs.check_values(state, private.absent(own))
    own |= {"env": secrets.resolved(services.log, state.session, own["env"])} if "env" in own else {}
    return {name: value for name, value in own.items() if name not in ("this_run", "run", "kept")}


def changed_by(services: Services, state: State, new: Json) -> list[str]:
    """Names the options in `new` that the session has other values for. It blocks."""
    own = private.restored(services, state.session, layers.logged(state).own)
    new = new | ({"env": services.secrets.without(new["env"])} if "env" in new else {})
    return [
        name for name, value in new.items() if own.get(name, {}) != value and name not in ("standing", "output_type")
    ]


async def read_files(builder: ConfigBuilder, services: Services, model: ModelClient) -> None:
    if any(builder.given.get(name) for name in having(Trait.READS_FILES)):
        from turnlog.config.files import apply_files

        await services.threads.run(apply_files, builder, model)
    if builder.options.sandbox:
        from turnlog.tools.builtin.sandbox import check_sandbox

        await services.threads.run(check_sandbox)


async def resumed_environment(
    builder: ConfigBuilder, services: Services, here: Callable[[], Variables], new: Json
) -> Variables | None:
    """Returns the environment that the open turn began in, with any variables that the caller has just given."""
    state, found = builder.state, None
    if state.turn and (builder.starts_processes or state.config.hooks or state.config.tool("Bash")):
        found = await services.threads.run(environment.of_turn, services.log, state.session, state.turn.started.turn)
    if found is None:
        if builder.options.env:
            here()  # a reference to nothing fails now, and not in the middle of a turn
        return None
    return services.secrets.without(found) | {name: here()[name] for name in new.get("env", ()) if name in here()}


async def keep(
    builder: ConfigBuilder, services: Services, own: Json, earlier: Json, here: Callable[[], Variables],
    resumed: Variables | None,
) -> Json:  # fmt: skip
    """Stores what a later process will need and the log must not hold. Returns `own`, with its reference."""
    log, session, in_thread = services.log, builder.state.session, services.threads.run
    removal, reference = None, ""
    if not (values := private.values_in(own)):
        own = {name: value for name, value in own.items() if name != "kept"}
    elif values != private.values_in(earlier):
        own = own | {"kept": (reference := await in_thread(private.keep, services, session, values))}
    if builder.starts_processes or resumed is not None:
        later = None
        with suppress(ConfigError):  # the open turn has what this process lacks
            later = here()
        began_in = later if builder.state.turn and resumed is None else resumed
        removal = await in_thread(environment.keep, log, session, builder.state.turns, began_in, later)
    if removal or reference:

        def release() -> None:
            services.before_closing(partial(_tidy, log, session, removal, reference))

        builder.releases.append(release)
    return own


def _tidy(log: Log, session: str, removal: Put | None, reference: str) -> None:
    """Removes the environment once no turn is open, and all that was kept for a session that never began."""
    with suppress(StoreError):  # the session's next load replaces it
        head = log.backend.head(session)
        retired = False
        if removal and (head is None or head.status == "idle"):
            retired = log.backend.update([removal]) and removal.session != session
        if head is None:
            secrets.drop(log, session, {"options": reference})
        if head is None or retired:  # its bytes stay in a free page, so its key must go
            log.backend.finish_erasures()


def resources_of(
    builder: ConfigBuilder, services: Services, logged: Layers, here: Callable[[], Variables], resumed: Variables | None
) -> SessionResources:
    state, options, policy = builder.state, builder.options, builder.policy()
    facts = prompts.machine_facts(policy.cwd, policy.folders) if assembly.codes(builder) else ""
    disk = assembly.OnDisk(policy, folder_digest(options.cwd), facts)
    config, tools = assembly.assemble(builder, disk, logged, services.secrets.mask)
    masked = _secret_values(builder, here, resumed)
    builder.releases.append(services.secrets.register(state.session, masked, masks=options.mask_secrets))

    def for_subagent(parent: State, child: State, new: Json) -> SessionResources:
        own = layers.logged(child).own | new
        narrowed = agents.for_child(builder, policy_of(parent.config.policy).mode, child, own["subagent"])
        return resources_of(
            narrowed, services, Layers(logged.engine, own), partial(resources.environment, parent), None
        )

    def environment_in(now: State) -> Variables:
        return resumed if resumed is not None and now.turn and now.turns == state.turns else here()

    schema = options.output_schema
    resources = SessionResources(
        config=config,
        policy=policy,
        tools=tools,
        environment=environment_in,
        for_subagent=for_subagent,
        hooks=tuple(builder.hooks),
        approver=builder.approver,
        summariser=builder.summariser,
        check_output=None if schema is None else output.checker(schema, builder.output_type),
        context=builder.context,
        prices=options.prices,
        key_helper=builder.key_helper,
        sandbox=options.sandbox,
        releases=builder.releases,
    )
    return resources


def _secret_values(builder: ConfigBuilder, here: Callable[[], Variables], resumed: Variables | None) -> Iterator[str]:
    """Yields the secret values that this session was given for its commands."""
    yield from secret_values(resumed or {})
    if builder.options.env:
        with suppress(ConfigError):  # then no command can start either, and the call says why
            yield from secret_values({name: here().get(name) for name in builder.options.env})
