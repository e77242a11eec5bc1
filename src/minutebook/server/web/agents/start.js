// Choosing an agent, and the first message to it.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as saved from "../lib/saved.js";
import { Composer } from "../parts/composer.js";
import { avatar, empty, page } from "../parts/page.js";
import { sessionRow } from "./sessions.js";

export async function agents() {
  const [offered, recent] = await Promise.all([
    api.get("/agents"),
    api.get("/sessions", { limit: 6 }),
  ]);
  const none = () =>
    empty("No agents yet", ["Start the server with ", h("code", "--agent FILE.py:NAME"), "."]);
  return page(
    "Agents",
    "Start a chat. It goes on when you close the page.",
    null,
    offered.agents.length ? h("div.tiles", offered.agents.map(tile)) : none(),
    recent.sessions.length > 0 && [
      h("h2", "Recent chats"),
      h(
        "div.card.rows",
        recent.sessions.map((session) => sessionRow(session, "chat")),
      ),
    ],
  );
}

function tile({ name, description, models, tools }) {
  return h(
    "a.card.tile",
    { href: path`#/agents/${name}` },
    h("header", avatar(name, true), h("strong", name)),
    h("p.muted", description),
    models && h("p.muted.small", `${models[0]} · ${format.count(tools.length, "tool")}`),
  );
}

export async function newChat({ signal }, name) {
  const agent = (await api.get("/agents")).agents.find((each) => each.name === name);
  if (!agent) throw new Error(`No agent named ${name} is offered.`);
  // It is chosen here and kept until it has begun, so that sending again finds the same one.
  const session = saved.nextChat(name) ?? saved.randomId();
  saved.setNextChat(name, session);
  const place = path`/sessions/${session}`;
  const composer = new Composer(place, `Message ${name}`, async (content, id) => {
    await api.post(path`/agents/${name}/messages`, { content, id, session, mode: "accept" });
    if (saved.nextChat(name) === session) saved.setNextChat(name, null);
    if (!signal.aborted) location.replace(path`#/chat/${session}`);
  });
  const tools = h(
    "div.actions",
    agent.tools?.slice(0, 12).map((tool) => h("code", tool)),
  );
  const about = h(
    "div.empty",
    avatar(name, true),
    h("h1", name),
    h("p.muted", agent.description),
    tools,
  );
  return h("div.talk.opening", about, composer.element);
}
