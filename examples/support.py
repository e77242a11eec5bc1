"""A shop's FastAPI app with a support agent, whose refunds wait for the staff.

    python examples/support.py openai:gpt-5-mini [PORT]

It needs the `server` extra. Open Ann's link and ask for a refund of order 7, then approve it under
the staff's link, in a private window. If you kill the app in between, the request is still there
under the new links.
"""

import secrets
import sys
from dataclasses import replace

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse

from minutebook import Agent, Context, ToolError, tool
from minutebook.server import OPERATOR, Caller, Server

# These stand in for your database, payment provider and sign-in.
PAID = {"ann": {"7": 12_000, "8": 900}, "bob": {"9": 4_500}}
REFUNDS: dict[str, tuple[str, int]] = {}
LOGINS = {secrets.token_urlsafe(): user for user in ("ann", "staff")}


def lookup(ctx: Context, order: str) -> dict[str, int]:
    """Find what was paid for an order, and how much of that has been refunded.

    Args:
        order: The number on the receipt.
    """
    paid = PAID.get(ctx.owner, {})  # the owner comes from the sign-in, and never from the model
    if order not in paid:
        raise ToolError(f"This customer has no order {order}. Ask them to check the receipt.")
    refunded = sum(cents for of, cents in REFUNDS.values() if of == order)
    return {"paid_cents": paid[order], "refunded_cents": refunded}


@tool(approval=True, idempotent=True)
async def refund(ctx: Context, order: str, cents: int) -> str:
    """Refund part or all of an order."""
    if ctx.call_key not in REFUNDS:  # a call that is repeated after a crash has the same key
        found = lookup(ctx, order)
        if not 0 < cents <= found["paid_cents"] - found["refunded_cents"]:
            raise ToolError("A refund must be above 0, and at most what is left of the payment.")
        REFUNDS[ctx.call_key] = order, cents
    return f"Refunded {cents} cents on order {order}."


def authenticate(request: Request) -> Caller | None:
    user = LOGINS.get(request.cookies.get("login"))
    if user == "staff":
        return replace(OPERATOR, name=user)  # reaches every customer's sessions and requests
    return Caller(user) if user else None


def shop(model: str) -> FastAPI:
    instructions = "You help a shop's customers. Look an order up before you refund it."
    agent = Agent("support", model, instructions=instructions, tools=[lookup, refund])
    server = Server("support.db", [agent], authenticate=authenticate)
    app = FastAPI(lifespan=server.lifespan)
    app.mount("/help", server)

    @app.get("/login/{secret}")
    def login(secret: str) -> RedirectResponse:
        page = "inbox" if LOGINS.get(secret) == "staff" else "agents/support"
        response = RedirectResponse(f"/help/#/{page}")
        response.set_cookie("login", secret, httponly=True)
        return response

    return app


def main(model: str, port: str = "8000") -> None:
    app = shop(model)
    for secret, user in LOGINS.items():
        print(f"{user}: http://127.0.0.1:{port}/login/{secret}", flush=True)
    uvicorn.run(app, port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
