"""The compactor actor. The rules have chosen what to summarise and will judge the answer; this only gets it."""

import asyncio

import msgspec

from turnlog.actors.model import errors
from turnlog.actors.model.client import ModelClient
from turnlog.actors.model.exchange import Exchange
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev
from turnlog.events.blocks import text_block


class Compactor(Worker):
    def __init__(self, client: ModelClient) -> None:
        super().__init__()
        self._client = client

    async def work(self, job: Job) -> ev.Event:
        request, summariser = job.event, job.resources.summariser
        assert isinstance(request, ev.CompactionRequested)
        if summariser is None:
            return await Exchange(job, request, self._client).run()
        try:
            async with asyncio.timeout(job.state.settings.progress_timeout_s):
                summary = await job.services.user_code.call(
                    summariser, msgspec.json.decode(b"".join(job.body))["messages"]
                )
        except asyncio.CancelledError:
            return errors.failed(request.request, "cancelled", "it was cancelled")
        except Exception as error:
            return errors.failed(request.request, "invalid", f"the summariser raised {error!r}")
        blocks = (text_block(summary, "model"),) if isinstance(summary, str) else ()
        return ev.ModelResponded(
            request=request.request, blocks=blocks, stop_reason="end_turn", message_id="summariser"
        )
