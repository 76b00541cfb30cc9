// A model's Markdown, as elements. HTML in it stays text, and an image becomes a link, so nothing is run or fetched.

import { visible } from "../format.js";
import { Lexer } from "../vendor/marked.js";
import { Copy } from "./parts.js";
import { html, useMemo } from "./view.js";

/** Beyond this, parsing at every streamed piece would stall the page. */
const LONGEST = 100_000;
/** Pairing the marks of emphasis in one paragraph takes quadratic time, as does a long run of marks or spaces. */
const MOST_MARKS = 400;
const LONG_RUN = /[*_~]{200}|\s{500}/;
/** A table's short rows are filled up, so a little text can make millions of cells. */
const MOST_PARTS = 20_000;
const DEEPEST = 40;
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'", apos: "'", nbsp: "\u00a0" };

/** It throws at what would be too large or too deep to draw. */
class BoundedLexer extends Lexer {
  #parts = 0;
  #depth = 0;

  #nested(read) {
    if (++this.#depth > DEEPEST) throw new RangeError("too deep");
    const tokens = read();
    this.#depth--;
    return tokens;
  }

  blockTokens(...given) {
    return this.#nested(() => super.blockTokens(...given));
  }

  inline(...given) {
    if (++this.#parts > MOST_PARTS) throw new RangeError("too large");
    return super.inline(...given);
  }

  inlineTokens(text, tokens = []) {
    if (text.split(/[*_~]+/).length <= MOST_MARKS && !LONG_RUN.test(text)) return this.#nested(() => super.inlineTokens(text, tokens));
    tokens.push({ type: "text", raw: text });
    return tokens;
  }
}

const unescaped = (text) => text.replace(/&(amp|lt|gt|quot|#39|apos|nbsp);/g, (_, name) => ENTITIES[name]);

export const Markdown = ({ text }) => useMemo(() => html`<div class="markdown">${parsed(text)}</div>`, [text]);

function parsed(text) {
  try {
    if (text.length <= LONGEST) return all(new BoundedLexer({ gfm: true, breaks: true }).lex(text));
  } catch {
    // It is shown as it was written.
  }
  return html`<p class="plain">${text}</p>`;
}

const all = (tokens) => tokens.map(one);

function one(token) {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return token.tokens ? all(token.tokens) : unescaped(token.raw);
    case "escape":
      return token.text;
    case "paragraph":
      return html`<p>${all(token.tokens)}</p>`;
    case "heading":
      return html`<${`h${Math.min(6, token.depth + 2)}`}>${all(token.tokens)}<//>`;
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return html`<${token.type}>${all(token.tokens)}<//>`;
    case "br":
    case "hr":
      return html`<${token.type} />`;
    case "codespan":
      return html`<code>${token.text}</code>`;
    case "code":
      return codeBlock(token.text, token.lang);
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "list":
      return html`<${token.ordered ? "ol" : "ul"} start=${token.start || null}>${token.items.map((item) => html`<li>${all(item.tokens)}</li>`)}<//>`;
    case "table":
      return table(token);
    case "link":
      return link(token.href, all(token.tokens));
    case "image":
      return link(token.href, `Image: ${token.text || token.href}`);
    default:
      return token.block ? html`<p class="plain">${token.raw}</p>` : token.raw;
  }
}

function link(href, text) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return text;
  return html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer">${text}</a>`;
}

function table({ header, rows }) {
  const cells = (tag, row) => row.map((cell) => html`<${tag} style=${{ textAlign: cell.align }}>${all(cell.tokens)}<//>`);
  return html`
    <div class="scroll" tabindex="0">
      <table>
        <thead><tr>${cells("th", header)}</tr></thead>
        <tbody>${rows.map((row) => html`<tr>${cells("td", row)}</tr>`)}</tbody>
      </table>
    </div>`;
}

export const codeBlock = (text, language) => html`
  <div class="code">
    <div class="bar"><small>${language}</small><${Copy} text=${text} subject=${language || "code"} /></div>
    <pre tabindex="0">${text}</pre>
  </div>`;

const MOST_PATCH_LINES = 2000;

/** A unified diff. */
export function patch(text) {
  const lines = visible(text.replaceAll("\r\n", "\n")).replace(/\n$/, "").split("\n");
  const kind = (line) => (/^(@@|diff |index |--- [a/]|\+\+\+ [b/])/.test(line) ? "muted" : { "+": "added", "-": "removed" }[line[0]]);
  const more = lines.splice(MOST_PATCH_LINES).length;
  return html`
    <pre class="patch" tabindex="0">
      ${lines.map((line) => html`<span class=${kind(line)}>${`${line}\n`}</span>`)}
      ${more > 0 && html`<span class="muted">… and ${more} more lines</span>`}
    </pre>`;
}
