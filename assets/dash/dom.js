// Building blocks for the pages. Every string becomes a text node or an attribute, never markup.

import { pause } from "./api.js";

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element. `on…` properties are listeners, and `style` is an object. */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Replaces an element's children, and gives the focus back to the control of the same name. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;
  element.replaceChildren(...present(children));
  if (focused) [...element.querySelectorAll("[aria-label]")].find((it) => it.ariaLabel === focused)?.focus();
}

export const stack = (...children) => h("div", { class: "stack" }, children);
export const heading = (title, ...actions) => h("div", { class: "bar" }, h("h1", {}, title), actions);
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const note = (text, tone = "") => text && h("small", { class: tone }, text);
export const code = (text) => h("code", {}, text);
export const empty = (...text) => h("p", { class: "empty" }, text);
export const notice = (tone, ...text) => h("p", { class: `notice ${tone}` }, text);

export function card(title, actions, ...body) {
  return h("section", { class: "card", "aria-label": title }, h("div", { class: "bar" }, h("h2", {}, title), actions), body);
}

export function meter(fraction, label, tone = "") {
  const percent = Math.round(Math.min(1, fraction || 0) * 100);
  const properties = { class: `meter ${tone}`, role: "progressbar", "aria-label": label, "aria-valuenow": percent };
  return h("span", properties, h("span", { style: { width: `${percent}%` } }));
}

let toastTimer;

export function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 6000);
}

/** A listener that shows its failure. */
export const guarded = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    toast(error.message);
    if (error instanceof TypeError) reportError(error);
  }
};

export function button(text, action, { kind = "", subject } = {}) {
  const label = subject ? `${text} ${subject}` : text;
  return h("button", { type: "button", class: kind, "aria-label": label, onclick: guarded(action) }, text);
}

/** A column is [title, cell from an item, class]. */
function row(columns, item) {
  return h("tr", {}, columns.map(([title, cell, kind]) => h("td", { class: kind, "data-label": title }, cell(item))));
}

export function table(columns, items, whenEmpty) {
  if (!items.length && whenEmpty) return empty(whenEmpty);
  const title = ([text, , kind]) =>
    h("th", { class: kind, scope: "col" }, kind === "actions" ? h("span", { class: "unseen" }, text) : text);
  const body = h("tbody", {}, items.map((item) => row(columns, item)));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, columns.map(title))), body));
}

/** Runs `action` again and again, while the page is open and in view. */
export async function poll(signal, milliseconds, action) {
  for (await pause(milliseconds); !signal.aborted; await pause(milliseconds)) {
    if (!document.hidden) await action();
  }
}

/**
 * Keeps `root` showing `draw(await load())`. It redraws only when the data has changed, and
 * not under someone's typing. Returns a function that refreshes at once.
 */
export async function live(root, signal, { load, draw, every = 3000 }) {
  const problem = h("p", { class: "notice bad", role: "alert" });
  const content = stack();
  let latest = await load();
  fill(content, draw(latest));
  root.append(problem, content);

  let asked = 0;
  async function update(polite) {
    const turn = ++asked;
    try {
      const data = await load();
      if (turn !== asked) return;
      problem.replaceChildren();
      const typing = content.contains(document.activeElement) && document.activeElement.matches("input, select");
      if (polite && (typing || JSON.stringify(data) === JSON.stringify(latest))) return;
      fill(content, draw((latest = data)));
    } catch (error) {
      problem.textContent = error.message;
    }
  }
  poll(signal, every, () => update(true));
  return () => update(false);
}
