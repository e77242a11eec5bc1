"""Two tenants in a user's own FastAPI app, where the server is mounted under a prefix."""

import json

import pytest
from fastapi import FastAPI, HTTPException
from support import echo, eventually
from team.playing import Cast

from minutebook import Agent, ConfigError, Context, ModelError, Reasoning, tool
from minutebook.server import Caller, Server, ServerLimits
from minutebook.testing import ScriptedModel, call
from minutebook.tools import ask_user

SEND = "/v1/agents/helper/messages"
CALLERS = {
    "ann": Caller("acme", metadata={"plan": "SECRET plan"}),
    "boss": Caller("acme", name="The boss", approve=True, inspect=True, rooms=True),
    "host": Caller("acme", rooms=True),
    "eve": Caller("evil", approve=True, inspect=True, rooms=True, agents=["other"]),
    "bob": Caller("bobs", approve=True, inspect=True, rooms=True),
}


def authenticate(request):
    if request.headers.get("user") == "banned":
        raise HTTPException(403, "you are banned")
    return CALLERS.get(request.headers.get("user"))


@tool(approval=True)
def refund(ctx: Context, note: str) -> str:
    """Refund."""
    ctx.progress("SECRET progress")
    return f"SECRET result for {ctx.owner} on {ctx.metadata}"


@pytest.fixture
def mounted(host, tmp_path):
    async def mounted(*turns, tools=(), **options):
        agent = Agent("helper", ScriptedModel(*turns), instructions="SECRET rules", tools=tools)
        server = Server(
            tmp_path / "s.db",
            [agent, Agent("other", ScriptedModel(echo))],
            models={"main": ScriptedModel(echo)},
            authenticate=authenticate,
            grace=0,
            **options,
        )
        app = FastAPI(lifespan=server.lifespan)
        app.mount("/v1/ai", server)
        api = await host(app, "/v1/ai")
        return server, *(api.using(user=name) for name in CALLERS)

    return mounted


async def test_owners_never_meet_even_under_the_same_names(mounted):
    server, ann, _, _, _, bob = await mounted(echo)
    missing = await bob.get("/v1/sessions/s", status=404)
    await ann.post(SEND, {"content": "of ann", "session": "s", "id": "k"})
    [stored] = await server.runtime.sessions()
    for id in "s", stored.id:
        for part in "", "/history", "/entries", "/events", "/usage":
            assert await bob.get(f"/v1/sessions/{id}{part}", status=404) == missing
        for verb in "pause", "resume", "cancel", "fork":
            assert await bob.post(f"/v1/sessions/{id}/{verb}", status=404) == missing
        await bob.post(f"/v1/sessions/{id}/messages", {"content": "x"}, status=404)
        await bob("DELETE", f"/v1/sessions/{id}", status=404)
    assert (await bob.get("/v1/sessions"))["sessions"] == []
    await bob.get("/v1/sessions?owner=acme", status=403)
    await bob.post(SEND, {"content": "x", "owner": "acme"}, status=403)

    for id in "s", stored.id:
        result = await bob.post(SEND, {"content": "of bob", "session": id, "id": "k"})
        assert (result["session"], result["text"]) == (id, "re: of bob")
    history = (await ann.get("/v1/sessions/s/history"))["messages"]
    assert [each["content"] for each in history] == ["of ann", "re: of ann"]
    await ann.post("/v1/sessions/s/fork", {"id": "copy"}, status=201)
    await bob.post("/v1/sessions/s/fork", {"id": "copy"}, status=201)
    assert [each["id"] for each in (await ann.get("/v1/sessions"))["sessions"]] == ["copy", "s"]


async def test_a_session_that_the_host_started_is_its_owners(mounted):
    server, ann, *_, bob = await mounted(echo)
    await server.runtime.session("helper", "ticket", owner="acme").run("first")
    await ann.post(SEND, {"content": "second", "session": "ticket"})
    assert len((await ann.get("/v1/sessions/ticket/history"))["messages"]) == 4
    await ann.post("/v1/agents/other/messages", {"content": "x", "session": "ticket"}, status=409)
    await bob.get("/v1/sessions/ticket", status=404)


async def test_no_caller_sees_or_answers_a_coding_task(mounted, tmp_path):
    server, ann, boss, *_ = await mounted(
        call("ask_user", question="Ours?"), tools=[ask_user], key="k"
    )
    await ann.post(SEND, {"content": "go", "session": "s"})
    (project := tmp_path / "project").mkdir()
    team = Cast(liaison=[call("ask_user", question="Which?")]).team(project, attended=True)
    task = server.runtime.task(team, "t", owner="acme")
    [request] = (await task.run("Go")).pending_requests
    [role] = await server.runtime.store.descendants(await task.info())
    operator = ann.using(Authorization="Bearer k")
    for api in ann, boss, operator:
        [listed] = (await api.get("/v1/requests"))["requests"]
        assert "Ours?" in listed["arguments"]
        assert len((await api.get("/v1/sessions"))["sessions"]) == 1
        await api.post(f"/v1/requests/{request}/answer", {"value": "x"}, status=404)
        await api.post(f"/v1/requests/{request}/deny", status=404)
        for id in "t", role.id:
            for part in "", "/history", "/entries", "/events", "/usage":
                await api.get(f"/v1/sessions/{id}{part}", status=404)
            await api.post(f"/v1/sessions/{id}/cancel", status=404)
            await api("DELETE", f"/v1/sessions/{id}", status=404)
            resume = [{"interruptId": request, "status": "resolved", "payload": "x"}]
            thread = {"threadId": id, "runId": "r", "messages": [], "resume": resume}
            await api.post("/v1/agents/helper/ag-ui", thread, status=404)
    for id in "t", role.id:
        await operator.post(SEND, {"content": "x", "session": id}, status=422)
    assert [each.id for each in await task.pending()] == [request]


async def test_a_models_error_reaches_the_log_and_not_a_rooms_owner(serve, caplog):
    api = await serve(models={"main": ScriptedModel(ModelError("SECRET outage", "auth", 401))})
    made = await api.post("/v1/session/create", {"bots": [{"name": "Ada"}]})
    path = f"/v1/session/{made['token']}"
    events = await api.stream(f"{path}/stream")
    await api.post(f"{path}/message", {"content": "Hello"})
    assert (await events.until("error"))["message"] == "Ada could not answer (auth)"
    assert "SECRET outage" in caplog.text


async def test_an_end_user_neither_approves_nor_sees_how_the_work_is_done(mounted):
    child = Agent("child", ScriptedModel("SECRET findings"))
    _, ann, boss, _, _, bob = await mounted(
        [Reasoning("SECRET thought"), "One moment.", call("refund", note="SECRET note")],
        call("child", task="SECRET task"),
        "All done.",
        ModelError("SECRET outage", "auth", 401),
        tools=[refund, child],
    )
    stream = await ann.stream(SEND, {"content": "go", "session": "s", "mode": "stream"})
    [request] = (await stream.until("result"))["pending"]
    mine, theirs = [await each.stream("/v1/sessions/s/events") for each in (ann, boss)]
    for verb in "approve", "deny":
        await ann.post(f"/v1/requests/{request['id']}/{verb}", status=403)
        await bob.post(f"/v1/requests/{request['id']}/{verb}", status=404)
    thread = {"threadId": "s", "runId": "r", "messages": []}
    resume = [{"interruptId": request["id"], "status": "resolved", "payload": True}]
    await ann.post("/v1/agents/helper/ag-ui", thread | {"resume": resume}, status=403)
    asking = thread | {"resume": [{"interruptId": request["id"], "status": "resolved"}]}
    still = await (await ann.stream("/v1/agents/helper/ag-ui", asking)).until("RUN_FINISHED")
    assert still["outcome"]["interrupts"][0]["id"] == request["id"]
    for each in ann, bob:
        assert (await each.get("/v1/requests"))["requests"] == []
    seen = [still, await ann.get("/v1/sessions/s")]
    assert (await boss.get("/v1/requests"))["requests"][0]["session"] == "s"
    await boss.post(f"/v1/requests/{request['id']}/approve")
    await theirs.until("run_ended")
    await mine.until("run_ended")

    rest = await ann.stream("/v1/agents/helper/ag-ui", asking)
    assert "".join(each.get("delta", "") for each in await rest.rest()) == "All done."
    again = [{"id": stream.seen[0]["id"], "role": "user", "content": "go"}]
    retold = await ann.stream("/v1/agents/helper/ag-ui", thread | {"messages": again})
    seen += [stream.seen, mine.seen, await retold.rest(), await ann.get("/v1/agents")]
    seen.append(await ann.post(SEND, {"content": "more", "session": "s"}, status=502))
    seen += [await ann.get(f"/v1/sessions{part}") for part in ("", "/s/entries", "/s/history")]
    text = json.dumps(seen)
    assert "SECRET" not in text and "refund" not in text and text.count("All done.") >= 4
    for word in "thought", "note", "progress", "findings", "rules", "result for acme", "plan":
        assert f"SECRET {word}" in json.dumps(theirs.seen)
    assert theirs.of("answered")[0]["by"] == "The boss"
    await ann.get("/v1/sessions/s/usage", status=403)
    await ann.get(f"/v1/sessions/{theirs.of('subagent_started')[0]['session']}", status=404)


async def test_an_end_user_answers_a_question(mounted):
    _, ann, *_ = await mounted(call("ask_user", question="Which?"), "Blue.", tools=[ask_user])
    await ann.post(SEND, {"content": "go", "session": "s"})
    [request] = (await ann.get("/v1/requests"))["requests"]
    assert "Which?" in request["arguments"]
    await ann.post(f"/v1/requests/{request['id']}/answer", {"value": "blue"})

    async def is_done():
        return (await ann.get("/v1/sessions/s"))["status"] == "completed"

    await eventually(is_done)


async def test_who_gets_in_and_to_which_agents(mounted):
    _, ann, _, _, eve, _ = await mounted(echo)
    nobody = ann.using()
    for path in "/health", "/docs", "/openapi.json":
        await nobody.get(path)
    assert (await nobody.get("/openapi.json"))["servers"] == [{"url": "/v1/ai"}]
    await nobody.get("/v1/me", status=401)
    await ann.using(Authorization="Bearer None").get("/v1/me", status=401)
    assert (await ann.using(user="banned").get("/v1/me", status=403))["message"] == "you are banned"
    assert [each["name"] for each in (await eve.get("/v1/agents"))["agents"]] == ["other"]
    await eve.post(SEND, {"content": "x"}, status=404)
    form = {"Sec-Fetch-Site": "cross-site", "Content-Type": "text/plain"}
    await ann.post(SEND, data='{"content": "x"}', headers=form, status=403)
    await ann.post(SEND, {"content": "x"}, headers={"Sec-Fetch-Site": "cross-site"})


async def test_one_owners_flood_is_not_counted_against_another(mounted):
    _, ann, *_, bob = await mounted(echo, limits=ServerLimits(burst=2, per_second=0.01))
    assert [(await ann.request("POST", SEND, {"content": "x"})).status for _ in "123"][-1] == 429
    await bob.post(SEND, {"content": "x"})


async def test_mistakes_in_setting_up_are_named(host):
    with pytest.raises(ConfigError, match="key"):
        Server(":memory:")
    with pytest.raises(ValueError, match="owner"):
        Caller(None)
    app = FastAPI()
    app.mount("/ai", Server(":memory:", key="k"))
    assert "lifespan" in (await (await host(app)).get("/ai/health", status=503))["message"]


async def test_a_room_is_its_creators_and_no_way_round_their_rights(mounted):
    _, ann, boss, host, eve, bob = await mounted(echo)
    plain, staffed = {"name": "Ada"}, {"name": "Help", "agent": "helper"}
    await ann.post("/v1/session/create", {"bots": [plain]}, status=403)
    for each in host, eve:  # one may not approve, and the other may not use that agent
        await each.post("/v1/session/create", {"bots": [staffed]}, status=403)
        made = await each.post("/v1/session/create", {"bots": [plain]})
        path = f"/v1/session/{made['token']}"
        await each.post(f"{path}/bots", staffed, status=403)
        await each("PATCH", f"{path}/bots/Ada", {"agent": "helper"}, status=403)
    made = await boss.post("/v1/session/create", {"bots": [staffed]})
    assert made["links"]["talker"] == f"{boss.url}/#room={made['talker_token']}"
    await host.post(f"/v1/rooms/{made['id']}/invitations", {"role": "owner"}, status=403)
    assert (await bob.get("/v1/rooms"))["rooms"] == []
    for method, part in ("GET", ""), ("DELETE", ""), ("POST", "/invitations"):
        await bob(method, f"/v1/rooms/{made['id']}{part}", status=404)
    guest = await ann.using().connect(f"/v1/session/{made['talker_token']}/connect?name=Tom")
    await guest.source.send_json({"type": "message", "content": "Hello"})
    await guest.until("turn_end")
