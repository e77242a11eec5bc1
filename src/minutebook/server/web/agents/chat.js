// A chat with an agent. It shows only what the session's events say, whoever caused them.

import { api, path } from "../lib/api.js";
import { coalesced, fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { follow } from "../lib/stream.js";
import { Composer } from "../parts/composer.js";
import { check } from "../parts/forms.js";
import { Log } from "../parts/log.js";
import { action, badge, connection, keyed } from "../parts/page.js";
import { requestCard } from "../parts/request.js";
import { Conversation } from "./conversation.js";
import { Pages } from "./journal.js";
import { waiting } from "./waiting.js";

const PAGE_ENTRIES = 400;
const WORKING = ["queued", "running", "unfinished"];
const HALTED = ["paused", "failed", "interrupted"];

export async function chat({ me, signal }, id) {
  const base = path`/sessions/${id}`;
  const session = await api.get(base);
  const pages = new Pages(session, PAGE_ENTRIES);
  const log = new Log(fetchEarlier, signal);
  const conversation = new Conversation(log.list, session.agent);
  const line = connection();
  // A lost answer is made up for when the stream connects again.
  const refresh = coalesced(() => api.get(base).then(show, () => {}));
  const command = (verb, body) => () => api.post(`${base}/${verb}`, body).then(refresh);

  const status = h("span");
  const working = h("p.working", `${session.agent} is working`);
  const requests = h("div.stack");
  const showRequests = keyed(
    requests,
    (each) => each.id,
    (each) => requestCard(api, each, refresh),
  );
  const stop = action("", "Stop", command("cancel", { reason: "stopped by the user" }), "stop");
  const pause = action(".quiet.compact", "Pause", command("pause"), "pause");
  const resume = action(".compact", "Resume", command("resume"), "play");
  const steer = h("input", { type: "checkbox" });
  const steering = check("Steer this run", steer);
  const composer = new Composer(base, `Message ${session.agent}`, send, steering, stop);

  async function fetchEarlier() {
    const entries = await pages.earlier();
    return () => {
      conversation.prepend(entries);
      for (const each of entries) if (each.type === "message_sent") composer.arrived(each.id);
      log.hasEarlier = pages.hasEarlier;
    };
  }

  function send(content, messageId) {
    log.toEnd();
    return api.post(`${base}/messages`, {
      content,
      id: messageId,
      steer: steer.checked,
      mode: "accept",
    });
  }

  function show(now) {
    const isUnderWay = WORKING.includes(now.status) || now.status === "waiting";
    fill(status, badge(now.status));
    working.hidden = !WORKING.includes(now.status);
    pause.hidden = steering.hidden = !isUnderWay;
    stop.hidden = !isUnderWay && now.status !== "paused";
    resume.hidden = !HALTED.includes(now.status);
    steer.checked &&= isUnderWay;
    showRequests(now.pending);
  }

  function onEvent(event) {
    conversation.apply(event);
    if (event.type === "message_sent") composer.arrived(event.id);
    if (event.type === "requested" || event.type === "answered") waiting.refresh();
    if (event.seq) refresh();
  }

  function onState(state, error) {
    line.onState(state, error);
    if (state !== "live") return;
    conversation.discardDraft(); // the server starts again with the text so far
    refresh();
  }

  (await fetchEarlier())();
  show(session);
  log.below.append(working, requests, conversation.queued);
  follow(api, `${base}/events`, { after: session.seq, signal, onEvent, onState });
  const inspect = h(
    "a.button.quiet.compact",
    { href: `#${base}` },
    icon("sessions"),
    h("span", "Inspect"),
  );
  const bar = h(
    "header.bar",
    h("h1.clip", session.title || id),
    status,
    h("div.actions", pause, resume, me.inspect && inspect),
  );
  return h("div.talk", bar, line.element, log.element, composer.element);
}
