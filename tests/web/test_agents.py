import re

from playwright.async_api import expect
from support import Latch, echo, entries, reply, results

from minutebook import Agent, MessageSent, ModelError, Prices, Reasoning, tool
from minutebook.server import Caller
from minutebook.testing import ScriptedModel, call
from minutebook.tools import ask_user
from web.actors import END, IN_BROWSER, KEY, Puppet, button, lose_next_answer, texts, write

pytestmark = IN_BROWSER


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}."


async def test_the_key_leaves_the_address_and_can_be_typed_instead(serve):
    site = await serve()
    page = await site.operator()
    assert KEY not in page.url
    await button(page, "Sign out").click()
    await page.get_by_label("Server key").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("That is not this server's key.")
    await page.get_by_label("Server key").fill(f" {KEY} ")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("link", name="New room")).to_be_visible()
    assert not any(KEY in address for address in site.addresses)


async def test_a_reply_streams_across_a_reload_a_cut_and_a_retry_and_can_be_stopped(serve):
    model = Puppet()
    site = await serve(Agent("helper", model))
    page = await site.operator("#/agents/helper")
    model.say("One.\n\n")
    await write(page, "Count")
    await expect(texts(page)).to_have_text(["Count", "One."])
    await page.reload()
    await expect(texts(page)).to_have_text(["Count", "One."])

    site.wire.cut()
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    model.say("Two.\n\n")
    site.wire.mend()
    await expect(texts(page)).to_have_text(["Count", "One.Two."])
    first = await page.locator(".markdown p").first.element_handle()
    model.say("Three.\n\n")
    await expect(texts(page)).to_have_text(["Count", "One.Two.Three."])
    assert await first.evaluate("(node) => node.isConnected")  # it was not drawn again

    model.say(ModelError("down", "server"), "Afresh")
    await expect(texts(page)).to_have_text(["Count", "Afresh"])
    await write(page, "More")
    await expect(page.locator(".queued")).to_have_text("More")
    model.say(END, "Never finished")
    await expect(texts(page)).to_have_text(["Count", "Afresh", "More", "Never finished"])
    await button(page, "Stop").click()
    await expect(page.get_by_text("Stopped by the user")).to_be_visible()
    await expect(texts(page)).to_have_text(["Count", "Afresh", "More"])


async def test_a_message_whose_answer_was_lost_outlasts_a_reload_and_is_stored_once(serve):
    site = await serve(Agent("helper", ScriptedModel(echo)))
    page = await site.operator("#/agents/helper")
    await lose_next_answer(page, "**/messages")
    await write(page, "Hello")
    await button(page, "Send again").wait_for()
    await page.locator(".composer textarea").fill("And also")
    await page.reload()
    await button(page, "Send again").click()
    await expect(texts(page)).to_have_text(["Hello", "re: Hello"])
    await expect(page.locator(".composer textarea")).to_have_value("And also")
    await expect(page.locator(".unsent")).to_have_count(0)
    [stored] = await site.runtime.sessions()
    assert len(await entries(site.runtime.session(id=stored.id), MessageSent)) == 1


async def test_requests_are_decided_in_the_chat_and_in_the_inbox(serve):
    large = 2**60 + 1  # a JavaScript number would round it
    model = ScriptedModel(
        call("refund", order=large),
        [call("refund", order=2), call("ask_user", question="Card or cash?", choices=["Card"])],
        "All done.",
    )
    site = await serve(Agent("shop", model, tools=[refund, ask_user]))
    page = await site.operator("#/agents/shop")
    await write(page, "Refund me")
    await expect(page.locator(".request pre")).to_contain_text(str(large))
    await button(page, "Edit").click()
    await page.get_by_label("Arguments").fill("{")
    await button(page, "Approve with these").click()
    await expect(page.get_by_role("alert")).to_contain_text("not JSON")
    await page.get_by_label("Arguments").fill(f'{{"order": {large + 2}}}')
    await button(page, "Approve with these").click()
    await page.locator(".call summary").first.click()
    await expect(page.locator(".call").first).to_contain_text(f"Refunded {large + 2}.")

    await page.get_by_role("link", name="Inbox 2").click()
    await page.get_by_role("heading", name="Inbox").wait_for()
    await button(page, "Deny").press("Enter")
    await page.keyboard.type("Too late")
    await page.keyboard.press("Enter")
    await button(page, "Card").click()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await page.go_back()
    await expect(texts(page).last).to_have_text("All done.")
    assert "Too late" in results(model)[1] and results(model)[2] == "Card"


async def test_a_failed_run_resumes_and_a_long_chat_is_read_in_pages(serve):
    broken = ModelError("the key is wrong", "auth", 401)
    agent = Agent("helper", ScriptedModel(*[echo] * 120, broken, echo))
    site = await serve(agent)
    said = [f"m{n}" for n in range(121)]
    for text in said[:-1]:
        await site.runtime.session(agent, "long").run(text)
    page = await site.operator("#/chat/long")
    await write(page, said[-1])
    await expect(page.locator(".note.bad")).to_have_text("The key is wrong")
    await button(page, "Resume").click()
    await expect(texts(page).last).to_have_text("re: m120")
    await expect(texts(page).last).to_be_in_viewport()
    assert await texts(page).count() < 200
    await button(page, "Show earlier messages").click()
    await expect(texts(page)).to_have_text([each for m in said for each in (m, f"re: {m}")])


async def test_the_inspector_follows_a_run_and_never_shows_unknown_as_zero(serve):
    latch = Latch()
    scout = Agent("scout", ScriptedModel(call("wait"), "Found.", name="free"), tools=[latch.wait])
    turns = reply(call("scout", task="Look"), tokens=(1000, 500)), reply("Done.", tokens=(1000, 0))
    lead = Agent("lead", ScriptedModel(*turns, name="paid", prices=Prices(10, 20)), tools=[scout])
    site = await serve(lead)
    await site.runtime.session(lead, "s").send("Survey")
    page = await site.operator("#/sessions")
    await page.get_by_role("link", name="Survey").click()
    rows = page.locator(".span > summary")
    await rows.filter(has_text="scout").click()
    await expect(rows).to_contain_text(["1,000 → 500$0.0200", "scout", "free", "waitrunning"])
    latch.open()
    unknown = re.compile(r"(scout|free).*unknown$")
    await expect(rows).to_contain_text(["$0.0200", unknown, unknown, "wait", unknown, "$0.0100"])
    await expect(page.locator(".headline")).to_contain_text("$0.0300 + unknown")
    await expect(page.locator(".run > summary")).to_contain_text("cost unknown")
    first, subagent, *_, last = [await m.bounding_box() for m in await page.locator(".mark").all()]
    assert first["x"] <= subagent["x"] < last["x"] and subagent["width"] > 10 * first["width"]

    await button(page, "Fork from here").click()
    await expect(texts(page)).to_have_text(["Survey", "Done."])
    await page.get_by_role("link", name="Inspect", exact=True).click()
    await button(page, "Delete").click()
    await button(page.get_by_role("dialog"), "Delete").click()
    await expect(page.locator(".row")).to_have_count(1)


async def test_an_end_user_is_signed_in_by_the_host_and_offered_only_what_they_may_do(serve):
    model = ScriptedModel([Reasoning("Secret."), "Asking.", call("refund", order=1)], "Done.")
    site = await serve(Agent("shop", model, tools=[refund]), authenticate=lambda _: Caller("ann"))
    page = await site.visit()
    await page.get_by_role("link", name="shop").click()
    await write(page, "Refund me")
    await expect(page.get_by_text("Waiting for someone who can decide.")).to_be_visible()
    await expect(page.locator("main")).not_to_contain_text(re.compile("Reasoning|Approve|Inspect"))
    await button(await site.operator("#/inbox"), "Approve").click()
    await expect(texts(page)).to_have_text(["Refund me", "Asking.", "Done."])
