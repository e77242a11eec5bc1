// Emphasis, code and links within a block, in one pass. HTML stays text, and an image is a link.

import { h } from "../lib/dom.js";

const MAX_OPEN = 24; // this bounds both the search for an opener and the depth of the result
const SPECIAL = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|\n|<?\bhttps?:\/\/[^\s<>[\]`]{1,2000}>?/g;
const DESTINATION = /\(<?((?:[^\s()<>]|\([^\s()]{0,200}\)){1,2000})>?(?: "[^"]{0,200}")?\)/y;
const LINKABLE = /^(https?:\/\/|mailto:)/i;
const isSpace = (mark) => /\s/.test(mark);
const isPunctuation = (mark) => /[\p{P}\p{S}]/u.test(mark);

/** Gives nodes and strings. */
export const inline = (text) => new Scanner(text).scan();

class Scanner {
  out = [];
  open = []; // marks that wait for their closers, each with its index in `out`
  unclosed = new Set(); // runs of backticks that do not occur again
  at = 0;

  constructor(text) {
    this.text = text;
  }

  scan() {
    while (true) {
      SPECIAL.lastIndex = this.at;
      const found = SPECIAL.exec(this.text);
      this.out.push(this.text.slice(this.at, found?.index));
      if (!found) return this.out;
      const [token] = found;
      this.at = found.index + token.length;
      if (token[0] === "\\") this.out.push(token[1]);
      else if (token === "\n") this.out.push(h("br"));
      else if (token[0] === "`") this.code(token);
      else if ("*_~".includes(token[0])) this.emphasis(token);
      else if (token === "[" || token === "![") this.opens("[", token);
      else if (token === "]") this.closeBracket();
      else this.address(token);
    }
  }

  opens(mark, token) {
    this.open.push({ mark, index: this.out.push(token) - 1 });
    if (this.open.length > MAX_OPEN) this.open.shift();
  }

  code(ticks) {
    const closer = new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g");
    closer.lastIndex = this.at;
    const found = !this.unclosed.has(ticks) && closer.exec(this.text);
    if (!found) {
      this.unclosed.add(ticks);
      this.out.push(ticks);
      return;
    }
    this.out.push(h("code", this.text.slice(this.at, found.index).replace(/^ (.+) $/s, "$1")));
    this.at = closer.lastIndex;
  }

  emphasis(run) {
    const [mark] = run;
    const [before, after] = [this.text[this.at - run.length - 1] ?? " ", this.text[this.at] ?? " "];
    const isEdge = (side) => isSpace(side) || isPunctuation(side);
    const hugs = (inner, outer) =>
      !isSpace(inner) && (isEdge(outer) || (mark !== "_" && !isPunctuation(inner)));
    if (mark === "~" && run.length !== 2) return this.out.push(run);
    while (run && hugs(before, after)) {
      const place = this.open.findLastIndex((each) => each.mark === mark);
      if (place < 0) break;
      const { index } = this.open[place];
      const used = Math.min(2, run.length, this.out[index].length);
      const tag = mark === "~" ? "del" : used === 2 ? "strong" : "em";
      this.out.push(h(tag, this.out.splice(index + 1)));
      this.out[index] = this.out[index].slice(used);
      this.open.length = this.out[index] ? place + 1 : place;
      run = run.slice(used);
    }
    if (run && run.length <= 3 && hugs(after, before)) this.opens(mark, run);
    else this.out.push(run);
  }

  closeBracket() {
    const place = this.open.findLastIndex((each) => each.mark === "[");
    DESTINATION.lastIndex = this.at;
    const found = place >= 0 && DESTINATION.exec(this.text);
    // Anything else stays as it was written, since `handlers[0](event)` is no link.
    if (!found || !LINKABLE.test(found[1])) {
      if (place >= 0) this.open.splice(place, 1);
      return this.out.push("]");
    }
    const [opener, ...label] = this.out.splice(this.open[place].index);
    this.open.length = place;
    this.at = DESTINATION.lastIndex;
    this.out.push(link(found[1], opener === "![" ? ["[image] ", label] : label));
  }

  address(token) {
    if (token[0] === "<" && token.endsWith(">")) return this.out.push(link(token.slice(1, -1)));
    const start = token[0] === "<" ? 1 : 0;
    const trailing = `>.,:;!?'"*_~${token.includes("(") ? "" : ")"}`;
    let end = token.length;
    while (trailing.includes(token[end - 1])) end--;
    this.at -= token.length - end;
    this.out.push(token.slice(0, start), link(token.slice(start, end)));
  }
}

function link(href, label = href) {
  if (!LINKABLE.test(href)) return label;
  const element = h(
    "a",
    { href, title: href, target: "_blank", rel: "noopener noreferrer" },
    label,
  );
  for (const inner of element.querySelectorAll("a")) inner.replaceWith(inner.textContent);
  return element;
}
