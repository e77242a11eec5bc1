"""A researcher that sends scouts to an MCP server side by side, and gives a typed report.

    python examples/research.py openai:gpt-5-mini "Should I live in Aldmere or Brockfield?"

It needs the `mcp` extra. Kill it half way and ask the same again: finished work is not redone.
"""

import asyncio
import hashlib
import sys
from pathlib import Path

from pydantic import BaseModel

from minutebook import Agent, Limits, Result, Runtime, SubagentEvent, ToolFinished
from minutebook.tools import MCPServer


class Finding(BaseModel):
    claim: str
    pages: list[str]


class Report(BaseModel):
    answer: str
    findings: list[Finding]


library = MCPServer(
    "library",
    command=sys.executable,
    args=[str(Path(__file__).with_name("library_server.py"))],
    idempotent=True,  # it only reads
    required=True,
)


async def main(model: str, question: str) -> None:
    scout = Agent(
        "scout",
        model,
        description="Looks one thing up in the library.",
        instructions="Search the library, read what you find, and name the pages that you used.",
        tools=[library],
        output=Finding,
    )
    lead = Agent(
        "lead",
        model,
        instructions="Split the question, and send a scout for each part, all in one turn.",
        tools=[scout],
        output=Report,
        limits=Limits(subagents=8, tokens=500_000),
    )
    id = hashlib.sha256(question.encode()).hexdigest()[:12]  # the same question, the same run
    async with Runtime("research.db") as runtime:
        async for event in runtime.session(lead, id).stream(question, id=id):
            match event:
                case SubagentEvent(event=ToolFinished(name=name)):
                    print(f"A scout used {name}", file=sys.stderr)
                case Result(output=Report() as report):
                    print(report.model_dump_json(indent=2))
                case Result():
                    sys.exit(f"No report ({event.status}): {event.reason}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
