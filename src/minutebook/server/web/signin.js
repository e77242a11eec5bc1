// Asks for the server's key.

import { Client } from "./lib/api.js";
import { h } from "./lib/dom.js";
import * as saved from "./lib/saved.js";
import { check, field, form } from "./parts/forms.js";

export function signIn() {
  const key = h("input", { type: "password", required: true, autofocus: true });
  const keep = h("input", { type: "checkbox" });

  async function submit() {
    const given = key.value.trim().replace(/^http.*#key=/, "");
    const wrong = new Error("That is not this server's key.");
    if (!/^[ -~]+$/.test(given)) throw wrong;
    await new Client("", () => ({ Authorization: `Bearer ${given}` })).get("/me").catch((error) => {
      throw error.status === 401 ? wrong : error;
    });
    saved.setKey(given, keep.checked);
    location.reload();
  }

  return h(
    "div.card.signin",
    h("h1", "Sign in"),
    h("p.muted", "If a site or an app sent you here, sign in there and come back."),
    h("p.muted", "If you run this server, open the link that it printed, or enter its key."),
    form(submit, "Sign in", [
      field("Server key", key),
      check("Stay signed in on this device", keep),
    ]),
  );
}
