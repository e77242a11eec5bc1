"""Small things that the tests of a fleet share."""

from support import eventually

from minutebook import tool
from minutebook.testing import ScriptedModel


@tool(approval=True)
async def refund() -> str:
    """Refund."""
    return "refunded"


def stand_in(agent):
    """The client's copy, whose model fails the test if it is ever asked."""
    return agent.replace(model=ScriptedModel())


async def status(session, wanted):
    async def has_it():
        return (await session.info()).status == wanted

    await eventually(has_it, 60)
