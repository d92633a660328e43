"""More than one machine: Temporal says which node runs a session, and the log in PostgreSQL says everything else."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

from turnlog.events.errors import ConfigError, needs_extra

if TYPE_CHECKING:
    from turnlog.daemon.runner import Runner
    from turnlog.engine import Engine

SESSIONS_MAX = 1000
HEARTBEAT_S = 2.0


async def join(
    engine: "Engine",
    temporal: str,
    task_queue: str | None = None,
    *,
    grace_s: float = 15.0,
    sessions_max: int = SESSIONS_MAX,
    heartbeat_s: float = HEARTBEAT_S,
) -> "Runner":
    """Connect to Temporal at HOST:PORT. Give the result to `turnlog.daemon.create_app` as its `runner`.

    task_queue: sessions that are made through this node run only on nodes with the same one.
    grace_s: for changing calls to finish when this node stops.
    sessions_max: how many this node runs at once. The rest go to other nodes, or wait.
    heartbeat_s: how often each running session tells Temporal that its node lives. Temporal Cloud bills each one.
    """
    if not 1 <= heartbeat_s <= 300:
        raise ConfigError("the heartbeat must be from 1 to 300 seconds")
    if engine.log.backend.folder:
        raise ConfigError("a cluster needs a store that all its nodes reach: give a postgresql:// URL as the store")
    if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", temporal):
        raise ConfigError("Temporal's address must be HOST:PORT")
    if task_queue is not None and not re.fullmatch(r"[\w.-]{1,100}", task_queue, re.ASCII):
        raise ConfigError(f"{task_queue!r:.120} is not a task queue's name: use up to 100 letters, digits and _ . -")
    if not find_spec("temporalio"):
        raise ConfigError(needs_extra("a cluster needs temporalio", "cluster"))
    from turnlog.cluster.runner import ClusterRunner
    from turnlog.cluster.temporal import connect

    client = await engine.acall(connect(temporal, engine.secrets))
    return ClusterRunner(engine, client, task_queue, grace_s, sessions_max, float(heartbeat_s))
