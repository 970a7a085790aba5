"""Asks a server with the protocol's own client, and prints what it says.

The arguments are the client's mode, and then the server's command.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main(mode: str, command: list[str]) -> None:
    server = StdioServerParameters(
        command=command[0], args=command[1:], env=dict(os.environ)
    )
    async with Client(server, mode=mode) as client:
        tools = await client.list_tools()
        result = await client.call_tool("problems", {})
        said = {
            "version": client.protocol_version,
            "tools": [tool.name for tool in tools.tools],
            "text": result.content[0].text,
        }
        print(json.dumps(said))


asyncio.run(main(sys.argv[1], sys.argv[2:]))
