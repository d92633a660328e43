"""A support service for two shops. It waits for a customer, a manager, a courier and the clock, and survives a kill.

Run it with `uvicorn --factory examples.support_agent:make_app`. docs/production.md has the rest.
"""

import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount

from turnlog import Budget, Defer, Engine, ToolContext, ToolError, UnknownSession, tool
from turnlog.daemon import Principal, create_app

SHOPS = {"acme": {"7": {"item": "teapot", "cents": 2500}}, "globex": {"8": {"item": "mug", "cents": 900}}}
ROLES = {"customer": "user", "manager": "approver", "courier": "callback"}
REFUNDS, PICKUPS = Path("refunds.txt"), Path("pickups.txt")  # they stand in for a payment service and a courier
COURIER_S = 7 * 24 * 3600
PROMPT = "You handle a shop's returns. Ask what the customer wants, collect the goods, refund, and follow up later."


@tool(read_only=True)
def order_status(order_id: str, context: ToolContext) -> dict:
    """Look an order up."""
    if order := SHOPS[context.labels["tenant"]].get(order_id):
        return order
    raise ToolError(f"There is no order {order_id}.")


def find_pickup(context: ToolContext) -> None:
    """After a crash in the middle of `collect`: if the courier has been called, go on waiting for the report."""
    if PICKUPS.exists() and f"{context.session_id} {context.call_id} " in PICKUPS.read_text():
        raise Defer(timeout_s=COURIER_S)


@tool(reconcile=find_pickup)
def collect(order_id: str, context: ToolContext) -> str:
    """Have the courier fetch an order. The result is the courier's report, which can take days."""
    order_status(order_id, context)
    with PICKUPS.open("a") as pickups:
        print(context.session_id, context.call_id, order_id, file=pickups)
    raise Defer(timeout_s=COURIER_S)


def refunds(context: ToolContext) -> list[list[str]]:
    lines = REFUNDS.read_text().splitlines() if REFUNDS.exists() else []
    return [entry for tenant, *entry in map(str.split, lines) if tenant == context.labels["tenant"]]


def find_refund(context: ToolContext) -> str | None:
    """After a crash in the middle of `refund`: did the money go out?"""
    return "Refunded." if any(key == context.idempotency_key for *_, key in refunds(context)) else None


@tool(needs_approval=lambda cents, **_: cents > 2000, reconcile=find_refund)
def refund(order_id: str, cents: int, context: ToolContext) -> str:
    """Refund an order, once, in full or in part."""
    if not 0 < cents <= order_status(order_id, context)["cents"] or any(order_id == r[0] for r in refunds(context)):
        raise ToolError("That is not an amount that can be refunded, or the order has had its refund.")
    with REFUNDS.open("a") as books:
        print(context.labels["tenant"], order_id, cents, context.idempotency_key, file=books)
    return "Refunded."


@tool(read_only=True)
def list_refunds(context: ToolContext) -> list[str]:
    """List the shop's refunds, for the nightly report."""
    if context.by != "nightly":
        raise ToolError("That is not for customers.")
    return [f"order {order_id}: {cents} cents" for order_id, cents, _ in refunds(context)]


def make_engine(**options) -> Engine:
    tools = [order_status, collect, refund, list_refunds, "AskUserQuestion", "Reminder"]
    return Engine(system_prompt=PROMPT, tools=tools, budgets=[Budget("tenant", usd=50, per="day")], **options)


def make_app(**options) -> Starlette:
    tokens = {
        Principal(f"{shop}-{who}", [role], {"tenant": shop}): os.environ[f"{shop}_{who}_TOKEN".upper()]
        for shop in SHOPS
        for who, role in ROLES.items()
    }
    engine = make_engine(**options)
    daemon = create_app(engine, tokens=tokens, webhooks=os.environ.get("WEBHOOK_URLS", "").split())

    @asynccontextmanager
    async def lifespan(app):
        async with engine, daemon.lifespan():
            for shop in SHOPS:
                reports = engine.session(f"{shop}-reports", labels={"tenant": shop})
                with suppress(UnknownSession):  # this shop has been erased, and the others must still be served
                    await reports.aschedule(
                        "nightly", "Sum up the refunds.", cron="0 3 * * *", fresh=True, by="nightly"
                    )
            yield

    return Starlette(routes=[Mount("", daemon)], lifespan=lifespan)
