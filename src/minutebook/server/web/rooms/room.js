// A room, live, as its token allows: to watch, to talk, or to run it.

import { waiting } from "../agents/waiting.js";
import { roomClient } from "../lib/api.js";
import { coalesced, fill, h } from "../lib/dom.js";
import * as saved from "../lib/saved.js";
import { follow } from "../lib/stream.js";
import { Composer } from "../parts/composer.js";
import { field, form } from "../parts/forms.js";
import { Log } from "../parts/log.js";
import { action, badge, connection, empty, keyed, reload } from "../parts/page.js";
import { requestCard } from "../parts/request.js";
import { Panel } from "./panel.js";
import { share } from "./share.js";
import { ending, Transcript } from "./transcript.js";

const PAGE_MESSAGES = 200;
const MOST_MESSAGES = 600; // for a reader at the end, those above are dropped
const REST_MS_PER_MEMBER = 30; // a crowd asks for the status no more often than a few would
const STATUS_AFTER = { session_paused: "paused", session_resumed: "idle", session_end: "ended" };

export async function room({ me, signal }, handle) {
  const known = saved.room(handle);
  if (!known)
    throw new Error(
      "This address works only in the browser that opened the room. Ask for a link from its Share button.",
    );
  const client = roomClient(known.token);
  const status = await client.get("").catch((error) => {
    if (error.mayPass) throw error;
    if (!known.id) saved.forgetRoom(handle); // it never worked
    throw new Error("This link is not valid. It may have been revoked, or its room deleted.");
  });
  saved.updateRoom(handle, { id: status.id, role: status.role, topic: status.topic.slice(0, 200) });
  return new RoomView({ client, handle, me, signal, name: status.name ?? known.name }, status)
    .element;
}

class RoomView {
  #status;
  #cursor = null;
  #cut = null; // in a busy room, the stream may not have come this far yet
  #badge = h("span");
  #foot = h("div");
  #line = connection();

  constructor({ client, handle, me, signal, name }, status) {
    Object.assign(this, { client, handle, me, name, isOwner: status.role === "owner" });
    this.log = new Log(() => this.#fetchEarlier(), signal);
    this.log.opening.append(
      empty(status.topic || "Untitled room", "This is the start of the room."),
    );
    this.transcript = new Transcript(this.log.list);
    this.showRequests = keyed(
      this.log.below,
      (each) => each.id,
      (each) => requestCard(client, { ...each, agent: each.bot }, this.refresh),
    );
    this.#seat(status.role);
    this.panel = new Panel(this, status.id);
    const talk = h(
      "div.talk",
      this.#bar(status.topic),
      this.#line.element,
      this.log.element,
      this.#foot,
    );
    this.element = h("div.room", talk, this.panel.element);
    this.#show(status);
    const onEvent = (event) => this.#onEvent(event);
    const onState = (state, error) => this.#onState(state, error);
    follow(client, "/stream", { query: { name }, signal, onEvent, onState });
  }

  // A lost answer is made up for when the stream connects again.
  refresh = coalesced(
    () => this.#load().catch(() => {}),
    () => 100 + this.#status.members.length * REST_MS_PER_MEMBER * !this.isOwner,
  );

  async #load() {
    const [status, pending] = await Promise.all([
      this.client.get(""),
      this.isOwner && this.client.get("/requests"),
    ]);
    if (status.seq >= this.#status.seq) this.#show(status);
    if (pending) this.showRequests(pending.requests);
    if (this.transcript.size > MOST_MESSAGES && this.log.isAtEnd) await this.#dropOldest();
  }

  /** Cut where a page of history begins, so that what is dropped can be fetched again. */
  async #dropOldest() {
    if (this.#cut) return this.#cutIfReached();
    const { messages, cursor } = await this.client.get("/history", { limit: PAGE_MESSAGES });
    this.#cut = { turn: messages[0].turn, cursor };
    this.#cutIfReached();
  }

  #cutIfReached() {
    if (!this.#cut || !this.log.isAtEnd || !this.transcript.dropBefore(this.#cut.turn)) return;
    this.#setCursor(this.#cut.cursor);
    this.#cut = null;
  }

  #bar(topic) {
    const command = (verb) => () => this.client.post(verb).then(this.refresh);
    this.pause = action(".quiet.compact", "Pause", command("/pause"), "pause");
    this.resume = action(".compact", "Resume", command("/resume"), "play");
    const redo = action(".quiet.compact.live", "Redo last turn", command("/redo"), "redo");
    const links = action(".compact", "Share", () => share(this.client, this.handle), "share");
    const toggle = () => (details.ariaExpanded = this.element.classList.toggle("detailed"));
    const details = action(".quiet.compact.details", "Details", toggle, "details");
    details.ariaExpanded = false;
    const actions = h(
      "div.actions",
      this.isOwner && [this.pause, this.resume, redo, links],
      details,
    );
    return h(
      "header.bar",
      h("h1.clip", { title: topic }, topic || "Untitled room"),
      this.#badge,
      actions,
    );
  }

  #seat(role) {
    if (role === "observer") return this.#notice("You are watching.");
    if (!this.name) return fill(this.#foot, this.#joinForm());
    this.composer = new Composer(this.handle, `Message as ${this.name}`, (content, id) => {
      this.log.toEnd();
      return this.client.post("/message", { content, id, name: this.name });
    });
    this.mention = (bot) => {
      const { input } = this.composer;
      this.element.classList.remove("detailed");
      input.setRangeText(`@${bot} `, input.selectionStart, input.selectionEnd, "end");
      input.focus();
    };
    fill(this.#foot, this.composer.element);
  }

  #joinForm() {
    const name = h("input", {
      required: true,
      maxLength: 40,
      autofocus: true,
      value: saved.talkerName(),
    });
    const join = async () => {
      const chosen = name.value.trim();
      await this.client.get("", { name: chosen }); // refused if it is a bot's, or otherwise unfit
      saved.setTalkerName(chosen);
      saved.updateRoom(this.handle, { name: chosen });
      reload();
    };
    return h("div.composer.column.join", form(join, "Join", field("Your name in this room", name)));
  }

  #notice(text) {
    fill(this.#foot, h("p.notice", text));
  }

  #show(status) {
    const hasEnded = status.status === "ended";
    this.#status = status;
    fill(this.#badge, badge(status.status));
    this.pause.hidden = hasEnded || status.status === "paused";
    this.resume.hidden = status.status !== "paused";
    this.element.classList.toggle("ended", hasEnded);
    if (hasEnded) this.#notice(ending(status.end_reason));
    this.panel.show(status);
  }

  #onEvent(event) {
    this.transcript.apply(event);
    if (event.type === "token") return;
    this.#cutIfReached();
    if (event.type === "history") this.#setCursor(event.cursor);
    for (const each of event.messages ?? [event]) {
      if (each.type === "talker_message") this.composer?.arrived(each.id);
    }
    if (event.type.startsWith("approval_") && this.me) waiting.refresh();
    if (event.type in STATUS_AFTER && event.seq > this.#status.seq) {
      this.#show({
        ...this.#status,
        status: STATUS_AFTER[event.type],
        end_reason: event.reason,
        seq: event.seq,
      });
    }
    this.refresh();
    if (event.type === "session_end") return "done";
  }

  #onState(state, error) {
    if (state === "refused" && error.status === 422 && this.name) {
      saved.updateRoom(this.handle, { name: null }); // a bot or an invitation has taken it since
      return reload();
    }
    this.#line.onState(state, error);
    if (state === "refused") this.#notice("This link no longer works.");
    if (state !== "live") return;
    this.transcript.clearDrafts();
    this.refresh();
  }

  async #fetchEarlier() {
    const page = await this.client.get("/history", { cursor: this.#cursor, limit: PAGE_MESSAGES });
    return () => {
      this.transcript.prepend(page.messages);
      this.#setCursor(page.cursor);
    };
  }

  #setCursor(cursor) {
    this.#cursor = cursor;
    this.log.hasEarlier = cursor != null;
  }
}
