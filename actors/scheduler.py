"""The scheduler actor. It starts the new session of a schedule that runs fresh each time."""

from turnlog.actors import logs
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev
from turnlog.events.content import Content, copied
from turnlog.events.errors import EngineClosed, TurnlogError
from turnlog.store import Log, StoreError


class Scheduler(Worker):
    async def work(self, job: Job) -> ev.Event | None:
        request = job.event
        assert isinstance(request, ev.RunRequested)
        schedule = job.state.schedule(request.name)
        assert schedule is not None
        try:
            if last := schedule.session:
                is_open = await job.services.threads.run(_is_open, job.services.log, last)
                if is_open:
                    return _skipped(job, request, f"its last run, {last}, has not ended")
            terms = schedule.terms
            input = ev.InputReceived(blocks=terms.blocks, typed=terms.typed, key=request.session, by=terms.by)
            await job.session.start_session(request.session, copied(input))
        except EngineClosed:  # this session is leaving too, and the firing is tried again when it next loads
            return None
        except StoreError:  # likewise, once the host has unloaded it
            raise
        except TurnlogError as error:
            return _skipped(job, request, str(error))
        return ev.RunStarted(name=request.name, session=request.session)


def _is_open(log: Log, session: str) -> bool:
    waiting = log.backend.inbox(session)  # first: whoever takes a message moves the head
    head = log.backend.head(session)
    return bool(waiting or (head and not head.deleted_by and head.status != "idle"))


def _skipped(job: Job, request: ev.RunRequested, why: str) -> ev.RunStarted:
    logs.logger().warning("a scheduled run was skipped", session=job.state.session, schedule=request.name, why=why)
    return ev.RunStarted(name=request.name, problem=Content.of(why))
