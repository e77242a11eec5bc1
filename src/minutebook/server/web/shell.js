// What is around every view: navigation, the count of waiting requests, and the theme.

import { waiting } from "./agents/waiting.js";
import { h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import * as saved from "./lib/saved.js";

const THEMES = ["auto", "light", "dark"];
const PARENT = { "new-room": "rooms", chat: "agents" };

export class Shell {
  #count = h("span.count", { hidden: true });
  #links = {
    rooms: link("rooms", "Rooms"),
    agents: link("agents", "Agents"),
    inbox: link("inbox", "Inbox", this.#count),
    sessions: link("sessions", "Sessions"),
  };
  #signOut = h("button.quiet", { onclick: signOut }, icon("leave"), h("span", "Sign out"));
  #main = h("main", { tabIndex: -1 });

  constructor() {
    const brand = h(
      "a.brand",
      { href: "#/" },
      h("img", { src: "web/icon.svg", alt: "" }),
      "Minutebook",
    );
    const nav = h("nav", { "aria-label": "Sections" }, Object.values(this.#links));
    document.body.append(
      h("button.skip", { onclick: () => this.#main.focus() }, "Skip to content"),
      h("header.side", brand, nav, h("div.side-foot", themeButton(), this.#signOut)),
      this.#main,
    );
    waiting.listen(() => {
      this.#count.hidden = !waiting.requests.length;
      this.#count.textContent = `${waiting.requests.length}${waiting.hasMore ? "+" : ""}`;
    });
  }

  update(me, section) {
    document.body.classList.toggle("guest", !me);
    this.#signOut.hidden = !me || !saved.key();
    this.#links.rooms.hidden = Boolean(me) && !me.rooms && !saved.rooms().length;
    for (const [name, each] of Object.entries(this.#links)) {
      each.ariaCurrent = name === (PARENT[section] ?? section) ? "page" : null;
    }
    waiting.watch(Boolean(me));
  }

  show(content) {
    this.#main.replaceChildren(content);
    this.#main.scrollTop = 0;
    const title = content.querySelector("h1")?.textContent;
    document.title = title ? `${title.slice(0, 60)} · Minutebook` : "Minutebook";
    // On a phone, focus in a field would open the keyboard over what was just loaded.
    const field = matchMedia("(hover: hover)").matches && content.querySelector("[autofocus]");
    (field || this.#main).focus();
  }
}

function link(name, label, extra) {
  return h("a", { href: `#/${name}` }, icon(name), h("span", label), extra);
}

function themeButton() {
  const label = h("span");
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    label.textContent = `Theme: ${theme}`;
  };
  const next = () => {
    saved.setTheme(THEMES[(THEMES.indexOf(saved.theme()) + 1) % THEMES.length]);
    apply(saved.theme());
  };
  apply(saved.theme());
  return h("button.quiet", { onclick: next }, icon("theme"), label);
}

function signOut() {
  saved.setKey(null);
  for (const room of saved.rooms()) if (room.role === "owner") saved.forgetRoom(room.handle);
  history.replaceState(null, "", "#/");
  location.reload();
}
