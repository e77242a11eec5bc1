"""A stored room, for reading."""

from minutebook.cli.output import say, say_json
from minutebook.cli.stored.layout import aside, block, local_time, summary
from minutebook.cli.talking.requests import described
from minutebook.rooms import BotMessage
from minutebook.runtime import Room


async def show(room: Room, full: bool, as_json: bool) -> None:
    info, status, config = await room.info(), await room.status(), await room.config()
    messages, pending = [each async for each in room.transcript()], await room.pending()
    if as_json:
        return say_json({**summary(info), "room": status, "messages": messages, "pending": pending})
    why = f" ({status.end_reason})" if status.end_reason else ""
    say(f"room {info.id}: {status.status}{why}, begun {local_time(info.created_at)}", bold=True)
    aside(config.topic and f"topic: {config.topic}", full)
    for bot in config.bots:
        facts = ", ".join(filter(None, [bot.role, bot.agent, bot.model, "muted" * bot.muted]))
        aside(f"bot {bot.name}{facts and f' ({facts})'}: {bot.system_prompt}".rstrip(": "), full)
    for each in messages:
        say(
            f"\n{each.bot if isinstance(each, BotMessage) else each.talker_name + ' (human)'}",
            bold=True,
        )
        block(each.content)
    for request in pending:
        say(f"\n{described(request)}", bold=True)
