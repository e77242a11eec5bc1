// What the browser keeps. Names have the page's path, as one site may mount several servers.

const named = (name) => `minutebook:${location.pathname}:${name}`;
const read = (name, store = localStorage) => JSON.parse(store.getItem(named(name)));

function write(name, value, store = localStorage) {
  if (value == null) store.removeItem(named(name));
  else store.setItem(named(name), JSON.stringify(value));
}

export const key = () => read("key", sessionStorage) ?? read("key");

/** The key goes with its tab, unless it is to be kept. */
export function setKey(value, keep = false) {
  write("key", value, sessionStorage);
  write("key", keep ? value : null);
}

export const theme = () => read("theme") ?? "auto";
export const setTheme = (value) => write("theme", value);
export const talkerName = () => read("name") ?? "";
export const setTalkerName = (value) => write("name", value);

// The server has only hashes of tokens. Here each has a handle, which stands for it in the address.

let owner = null;

/** The next to sign in to the host's app on this browser is not shown this owner's rooms. */
export function belongTo(name) {
  owner = name;
}

/** What was written in a conversation and is not known to be stored, by id. It goes with its tab. */
export const unsent = (place) => read(`unsent:${owner}:${place}`, sessionStorage) ?? {};

export function setUnsent(place, id, text) {
  try {
    write(
      `unsent:${owner}:${place}`,
      { ...unsent(place), [id]: text || undefined },
      sessionStorage,
    );
  } catch {
    // It is too long to keep, and can still be sent.
  }
}

export const nextChat = (agent) => read(`next:${owner}:${agent}`, sessionStorage);
export const setNextChat = (agent, id) => write(`next:${owner}:${agent}`, id, sessionStorage);

const allRooms = () => read("rooms") ?? [];
export const rooms = () => allRooms().filter((room) => !room.owner || room.owner === owner);
export const room = (handle) => rooms().find((each) => each.handle === handle);

export function addRoom(token, facts = {}) {
  const known = rooms().find((each) => each.token === token);
  if (known) return known.handle;
  const handle = randomId().slice(0, 8);
  write("rooms", [{ handle, token, owner, ...facts }, ...allRooms()]);
  return handle;
}

export function updateRoom(handle, facts) {
  write(
    "rooms",
    allRooms().map((each) => (each.handle === handle ? { ...each, ...facts } : each)),
  );
}

export function forgetRoom(handle) {
  write(
    "rooms",
    allRooms().filter((each) => each.handle !== handle),
  );
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
