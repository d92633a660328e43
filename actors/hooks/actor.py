"""The hook runner actor. It also puts questions to the application's approver."""

from turnlog.actors.hooks.approver import ask_approver
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev


class HookRunner(Worker):
    async def work(self, job: Job) -> ev.Event:
        assert isinstance(job.event, ev.ApproverAsked)
        return await ask_approver(job, job.event.id)
