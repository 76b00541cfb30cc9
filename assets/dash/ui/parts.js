// The building blocks of pages.

import { refresh } from "./data.js";
import { toast } from "./frame.js";
import { html, useState } from "./view.js";

export const badge = (text, tone = "") => html`<span class="badge ${tone}">${text}</span>`;
export const note = (text, tone = "") => (text ? html`<small class=${tone}>${text}</small>` : null);
export const muted = (text) => html`<span class="muted">${text}</span>`;
export const strong = (text) => html`<strong>${text}</strong>`;
export const code = (text) => html`<code>${text}</code>`;
export const empty = (...text) => html`<p class="empty">${text}</p>`;
export const notice = (tone, ...text) => html`<p class="notice ${tone}">${text}</p>`;

/** A message of the gateway's, with what it quotes in backticks set as code. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? code(part) : part));

export const problem = (error) => error && html`<p class="notice bad" role="alert">${prose(error.message)}</p>`;

export function meter(fraction, label, tone = "") {
  const percent = Math.round(Math.min(1, fraction || 0) * 100);
  return html`
    <span class="meter ${tone}" role="progressbar" aria-label=${label} aria-valuenow=${percent}>
      <span style=${{ width: `${percent}%` }} />
    </span>`;
}

export const figure = (label, value, detail) =>
  html`<div class="card" role="group" aria-label=${label}>${note(label)}<strong>${value}</strong>${note(detail)}</div>`;

export const Page = ({ title, actions, error, children }) => html`
  <div class="stack">
    <div class="bar"><h1>${title}</h1>${actions}</div>
    ${problem(error)}${children}
  </div>`;

export const Card = ({ title, actions, children }) => html`
  <section class="card" aria-label=${title} tabindex="-1">
    <div class="bar"><h2>${title}</h2>${actions}</div>
    ${children}
  </section>`;

/** `subject` tells a screen reader which row's button this is. A failure of `action` is shown. */
export function button(text, action, { kind = "", subject } = {}) {
  async function onClick() {
    try {
      await action();
    } catch (error) {
      toast(error.message);
      if (error instanceof TypeError) reportError(error);
    }
  }
  return html`<button type="button" class=${kind} aria-label=${subject && `${text} ${subject}`} onClick=${onClick}>${text}</button>`;
}

export const rowButton = (text, subject, action) => button(text, action, { kind: "quiet", subject });

/** `change` makes the change, and the switch shows what the gateway then says. */
export function toggle(label, isOn, change) {
  const onClick = () => change(!isOn).then(refresh, (error) => toast(error.message));
  return html`<button type="button" class="switch" role="switch" aria-label=${label} aria-checked=${isOn} onClick=${onClick} />`;
}

export const search = (label, value, set) =>
  html`<input type="search" aria-label=${label} placeholder=${label} value=${value} onInput=${({ target }) => set(target.value)} />`;

/** Each of `options` is [value, text]. */
export const choice = (label, value, options, set) => html`
  <select aria-label=${label} value=${value} onChange=${({ target }) => set(target.value)}>
    ${options.map(([value, text = value]) => html`<option value=${value}>${text}</option>`)}
  </select>`;

export const matches = (filter, ...texts) =>
  filter.toLowerCase().split(/\s+/).every((word) => texts.join(" ").toLowerCase().includes(word));

/** The clipboard exists only over HTTPS and on loopback. */
export function Copy({ text, subject }) {
  const [copied, setCopied] = useState(null);
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(text));
  return navigator.clipboard && rowButton(copied === text ? "Copied" : "Copy", subject, copy);
}

/** A column is [title, cell from a row, class]. `id` names a row, so that it keeps its focus as others come and go. */
export function Table({ columns, rows, id = (row) => row.name, whenEmpty, atFirst = 100 }) {
  const [showsAll, setShowsAll] = useState(false);
  if (!rows.length) return empty(whenEmpty);
  const title = ([text, , kind]) =>
    html`<th scope="col" class=${kind}>${kind === "actions" ? html`<span class="unseen">${text}</span>` : text}</th>`;
  const line = (row) =>
    html`<tr key=${id(row)}>${columns.map(([text, cell, kind]) => html`<td class=${kind} data-label=${text}>${cell(row)}</td>`)}</tr>`;
  const shown = showsAll ? rows : rows.slice(0, atFirst);
  return html`
    <table>
      <thead><tr>${columns.map(title)}</tr></thead>
      <tbody>${shown.map(line)}</tbody>
    </table>
    ${shown.length < rows.length && empty(button(`Show all ${rows.length}`, () => setShowsAll(true)))}`;
}

/** Each fact is [name, value]. Those without a value are left out. */
export const facts = (list) =>
  html`<dl class="facts">${list.map(([name, value]) => (value ? html`<div><dt>${name}</dt><dd>${value}</dd></div>` : null))}</dl>`;
