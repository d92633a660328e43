"""A support agent with two tools, one of which needs a person's approval.

python examples/support_agent.py "Please refund order 7."     # one turn, asking in the terminal
turnlog serve --app examples.support_agent:make_engine        # or as a daemon
"""

import sys
from pathlib import Path

from turnlog import Engine, ToolContext, ToolError, tool

ORDERS = {"7": {"status": "arrived broken", "cents": 2500, "address": "12 Elm Street"}}
REFUNDS = Path("refunds.txt")  # stands in for a payment service


@tool(read_only=True)
def order_status(order_id: str) -> dict:
    """Look an order up."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


def find_refund(context: ToolContext) -> str | None:
    """After a crash in the middle of `refund`: did the money go out?"""
    paid = REFUNDS.read_text().split() if REFUNDS.exists() else []
    return "Refunded." if context.idempotency_key in paid else None


@tool(needs_approval=True, reconcile=find_refund)
def refund(order_id: str, cents: int, context: ToolContext) -> str:
    """Refund an order, in full or in part.

    Args:
        cents: How much to give back.
    """
    with REFUNDS.open("a") as books:
        print(context.idempotency_key, order_id, cents, file=books)
    return "Refunded."


def make_engine(**options) -> Engine:
    prompt = "You handle a shop's support. Look an order up before you act on it."
    return Engine(system_prompt=prompt, tools=[order_status, refund], **options)


if __name__ == "__main__":
    with make_engine() as engine:
        session = engine.session()
        result = session.run(" ".join(sys.argv[1:]) or "Please refund order 7.")
        while result.pending:
            for call in result.pending:
                allowed = input(f"Allow {call.tool} {call.input}? [y/N] ").lower() == "y"
                session.approve(call) if allowed else session.deny(call)
            result = session.resume()
        print(f"{result.text}\n\nSee it again with: turnlog show {session.id}")
