"""A server written with the official package. Run as a script, it speaks over stdio."""

import os
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c4890000000d4944415478da6364f8cf500f000386"
    "01805a347d6b0000000049454e44ae426082"
)
READS = ToolAnnotations(read_only_hint=True)


class Address(BaseModel):
    city: str
    express: bool = False


def ask_address() -> Elicit[Address]:
    return Elicit("Where to?", Address)


def build():
    shop = MCPServer("shop", instructions="Prices are in cents.", log_level="CRITICAL")

    @shop.tool(annotations=READS)
    async def price(item: str, ctx: Context) -> str:
        """What an item costs."""
        await ctx.report_progress(1, 2, "looking")
        if item == "unicorn":
            raise ToolError("We sell no unicorns.")
        return f"{item}: 250"

    @shop.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def photo() -> Image:
        return Image(data=PIXEL, format="jpeg")

    @shop.tool(annotations=READS)
    def ship(address: Annotated[Address, Resolve(ask_address)]) -> str:
        return f"to {address.city}, express {address.express}"

    @shop.tool(annotations=READS)
    async def ship_the_old_way(ctx: Context) -> str:
        answer = await ctx.elicit("Where to?", Address)
        return f"to {answer.data.city}" if answer.action == "accept" else answer.action

    @shop.tool(annotations=READS)
    async def dawdle() -> str:
        await anyio.sleep(0.1)
        return "dawdled"

    @shop.tool(annotations=READS)
    def dump(chars: int) -> str:
        return "start " + "x" * chars + " end"

    @shop.tool(annotations=READS)
    def about(ctx: Context) -> str:
        return f"{os.getpid()} {ctx.protocol_version}"

    @shop.resource("shop://hours", description="When we are open")
    def hours() -> str:
        return "9 to 5"

    @shop.resource("shop://photos/{item}", mime_type="image/png")
    def photos(item: str) -> bytes:
        return PIXEL

    return shop


if __name__ == "__main__":
    build().run()
