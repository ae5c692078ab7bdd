"""Frames on asyncio's streams."""

import asyncio

from longbrush_agent.contract import framing


async def read_frame(reader: asyncio.StreamReader) -> bytes:
    header = await reader.readexactly(framing.HEADER_BYTES)
    return await reader.readexactly(framing.body_size(header))
