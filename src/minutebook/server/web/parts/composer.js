// Where a message is written. It is kept with its id until it is stored, so sending again is safe.

import { ApiError } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import * as saved from "../lib/saved.js";
import { action } from "./page.js";

export class Composer {
  #outbox = h("div.outbox", { role: "status" });
  #unsent = new Map();
  #sending = Promise.resolve(); // one at a time, so that they are stored in order
  #place;
  #send;

  /** `place` names the conversation. `send(text, id)` stores a message. */
  constructor(place, label, send, ...extras) {
    [this.#place, this.#send] = [place, send];
    const { draft, ...left } = saved.unsent(place);
    this.input = h("textarea", {
      rows: 1,
      placeholder: label,
      "aria-label": label,
      autofocus: true,
      value: draft,
      oninput: () => saved.setUnsent(place, "draft", this.input.value),
    });
    const button = h("button.primary.send", { "aria-label": "Send" }, icon("send"));
    const form = h("form.box", this.input, h("div.actions", extras, button));
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.input.value.trim()) this.#post(this.input.value, saved.randomId());
      this.#write("");
    };
    this.input.onkeydown = (event) => {
      const hasKeyboard = matchMedia("(hover: hover)").matches;
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
      event.preventDefault();
      form.requestSubmit();
    };
    this.element = h("div.composer.column", this.#outbox, form);
    const doubt = new ApiError(0, "this may not have been sent");
    for (const [id, text] of Object.entries(left)) this.#failed(text, id, doubt);
  }

  /** The message with this id is stored, even if the answer to it was lost. */
  arrived(id) {
    if (!this.#unsent.has(id)) return;
    this.#unsent.get(id).remove();
    this.#unsent.delete(id);
    saved.setUnsent(this.#place, id, null);
  }

  #write(text) {
    this.input.value = text;
    this.input.oninput();
    this.input.focus();
  }

  #show(text, id, ...state) {
    const row = this.#unsent.get(id) ?? this.#outbox.appendChild(h("div.unsent"));
    this.#unsent.set(id, fill(row, h("span.clip", text), state));
  }

  #post(text, id) {
    saved.setUnsent(this.#place, id, text);
    this.#show(text, id, h("span.muted", "Sending…"));
    this.#sending = this.#sending
      .then(() => this.#send(text, id))
      .then(
        () => this.arrived(id),
        (error) => this.#unsent.has(id) && this.#failed(text, id, error),
      );
  }

  #failed(text, id, error) {
    const takeBack = () => {
      this.arrived(id);
      this.#write([text, this.input.value].filter(Boolean).join("\n"));
    };
    // A message that may have been stored must not come back under a new id.
    const next = error.mayPass
      ? action("", "Send again", () => this.#post(text, id))
      : action("", "Edit", takeBack);
    this.#show(text, id, h("span.problem", error.message), next);
  }
}
