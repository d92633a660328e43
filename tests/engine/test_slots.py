"""Sharing the limit on model requests among models, tenants and the process's descriptors."""

import asyncio
import resource

from turnlog.actors.model.client import ModelClient
from turnlog.actors.model.slots import Slots
from turnlog.actors.secrets import Secrets
from turnlog.actors.threads import Threads


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


def test_tenants_take_turns_and_each_keeps_its_order():
    async def scene():
        slots, served = Slots(1), []

        async def use(name):
            await slots.acquire(name[0])
            served.append(name)
            slots.release()

        await slots.acquire("a")
        waiting = asyncio.gather(*map(use, ["a1", "a2", "a3", "a4", "b1", "b2", "c1"]))
        await settle()
        slots.release()
        await waiting
        return served

    assert asyncio.run(scene()) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


def test_a_cancelled_waiter_neither_loses_a_slot_nor_makes_one():
    async def scene():
        slots = Slots(1)
        await slots.acquire("")
        waiters = [asyncio.create_task(slots.acquire(tenant)) for tenant in "aabcd"]
        await settle()
        waiters[0].cancel()  # well before the release
        await settle()
        waiters[1].cancel()  # just before it
        slots.release()
        waiters[2].cancel()  # just after it was granted
        await settle()
        return [waiter.done() and not waiter.cancelled() for waiter in waiters]

    assert asyncio.run(scene()) == [False, False, False, True, False]


async def hold(client, model, holding):
    async with client.slot(model):
        holding.append(model)
        await asyncio.Event().wait()


def test_a_rate_limit_on_one_model_holds_no_slot_from_another():
    async def scene():
        client, holding = ModelClient(None, Threads(), Secrets(), 1), []
        async with client.slot("busy"):
            tasks = [asyncio.create_task(hold(client, "busy", holding))]  # it queues before the limit is known
            await settle()
            client.slow_down("busy", 50)
            tasks += [asyncio.create_task(hold(client, model, holding)) for model in ("busy", "free")]
            await settle()
        await settle()
        return list(holding)

    assert asyncio.run(scene()) == ["free"]


def test_requests_leave_half_of_the_descriptors():
    async def scene():
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
        try:
            client, holding = ModelClient(None, Threads(), Secrets(), 1000), []
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        tasks = [asyncio.create_task(hold(client, "any", holding)) for _ in range(150)]
        await settle()
        return len(holding), len(tasks)

    assert asyncio.run(scene()) == (100, 150)
