"""The runtime: a pure host that decides what to load, commit, dispatch and unload, and the driver that does it."""

from turnlog.actors.runtime.runtime import Runtime as Runtime
