// A session's entries, sorted into runs. A run's timeline is drawn when it is first opened.

import { disclosure, fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { action, badge } from "../parts/page.js";
import { Timeline } from "./timeline.js";

export class Runs {
  element = h("div.stack");
  #runs = new Map();
  #requests = new Map(); // the run of each, as an answer does not name it
  #fork;

  constructor(fork) {
    this.#fork = fork;
  }

  /** Gives the run that the event is about, if any. */
  apply(event) {
    if (event.type === "requested") this.#requests.set(event.id, event.run);
    if (event.type === "steered") this.#runs.get(event.message)?.element.remove();
    const seq = this.#runOf(event);
    if (!seq) return null;
    if (!this.#runs.has(seq)) {
      this.#runs.set(seq, new Run(event.at, this.#fork));
      this.element.prepend(this.#runs.get(seq).element);
    }
    return this.#runs.get(seq).apply(event);
  }

  #runOf(event) {
    if (event.type === "message_sent") return event.seq;
    if (event.type === "answered") return this.#requests.get(event.request);
    if (event.type !== "subagent_event") return event.run;
    const seq = parseInt(event.call);
    return this.#runs.has(seq) && seq;
  }
}

class Run {
  #entries = [];
  #timeline = null;
  #title = "An earlier message";
  #status = "queued";
  #spend = null;
  #isStale = false;
  #start;
  #end;

  constructor(at, fork) {
    this.#start = this.#end = at;
    this.element = disclosure(".card.run", null, () => this.#body(fork));
  }

  apply(event) {
    this.#timeline?.apply(event);
    if (!event.seq) return this;
    this.#entries.push(event);
    this.#end = event.at;
    if (event.type === "message_sent") this.#title = event.text.slice(0, 200) || "An attachment";
    else this.#status = event.status ?? (event.type === "run_errored" ? "failed" : "running");
    if (event.type === "run_started")
      [this.#start, this.#title] = [event.at, event.about ?? this.#title];
    this.#spend = event.status && event.spend;
    if (event.type === "run_started" && this.#timeline) this.#timeline = null; // its origin has moved
    if (event.type === "run_started" || event.type === "run_errored" || event.status)
      this.element.refresh();
    if (!this.#isStale) queueMicrotask(() => this.#summarise()); // once for a whole page
    this.#isStale = true;
    return this;
  }

  #summarise() {
    this.#isStale = false;
    const seconds = this.#end - this.#start;
    const cost = this.#spend && format.spent(this.#spend);
    const price = this.#spend && (cost === null ? "cost unknown" : format.cost(cost));
    const figures = [format.when(this.#start), seconds > 0 && format.duration(seconds), price];
    this.element.style.setProperty("--total", Math.max(seconds, 0.001));
    fill(
      this.element.firstChild,
      h("strong.clip.grow", this.#title),
      h("span.muted.small", figures.filter(Boolean).join(" · ")),
      badge(this.#status),
    );
  }

  #body(fork) {
    if (!this.#timeline) {
      this.#timeline = new Timeline(this.#start);
      for (const entry of this.#entries) this.#timeline.apply(entry);
    }
    const last = this.#entries.at(-1);
    const why = last.type === "run_errored" ? last.message : last.status && last.reason;
    const columns = [h("span", "Step"), h("span.track"), h("span.figure", "Time")];
    const raw = () => h("pre", this.#entries.map((entry) => JSON.stringify(entry)).join("\n"));
    return [
      h(
        "div.columns",
        columns,
        h("span.figure.tokens", "Tokens in → out"),
        h("span.figure", "Cost"),
      ),
      this.#timeline.element,
      h(
        "footer",
        why && h("p.muted", format.sentence(why)),
        disclosure(".raw", "Journal entries", raw),
        fork &&
          last.type === "run_ended" &&
          action(".quiet", "Fork from here", () => fork(last.seq)),
      ),
    ];
  }
}
