"""The runtime: a pure host that decides what to load, commit, dispatch and unload, and the driver that does it.

The path of one turn:

1. `Session.run` makes a `Stream`, which subscribes to the session and calls `Runtime.submit`.
2. The `Driver` gives that `Submit` to the `Host`, and the `Loader` reads the session's log and its config.
3. `LoadedSession` offers the input to its `Machine`, whose rules decide what follows: first, a model request.
4. The `Committer` stores those events. Only then does `dispatch.WORKER_OF` send each intent to its `Worker`.
5. The worker's outcome comes back as `Finished`, and steps 3 to 5 repeat until the turn ends or parks.
6. Each commit's events are published to `Feeds`. The `Stream` makes its `Result` from `TurnEnded` or `Quiescent`.
"""

from turnlog.actors.runtime.runtime import Runtime as Runtime
