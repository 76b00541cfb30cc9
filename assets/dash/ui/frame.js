// What surrounds every page: the menu, the theme, passing messages, and a place for the focus.

import { session } from "../api.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./view.js";

const THEME = "crabtalk.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export const toast = (message) => dispatchEvent(new CustomEvent("toast", { detail: message }));

export function Frame({ pages, current, children }) {
  const [menuIsOpen, setMenuIsOpen] = useState(false);
  const [main, shown] = [useRef(), useRef(current)];
  useLayoutEffect(() => {
    if (shown.current && current) main.current.focus({ preventScroll: true });
    shown.current = current;
    scrollTo(0, 0);
  }, [current]);
  useEffect(catchLostFocus, []);

  const link = (page) => html`<a href="#${page.name}" aria-current=${page === current ? "page" : null}>${page.title}</a>`;
  const group = ([name, members]) => name && html`<div role="group" aria-label=${name}><small>${name}</small>${members.map(link)}</div>`;
  return html`
    <button class="skip" onClick=${() => main.current.focus()}>Skip to content</button>
    <header class=${menuIsOpen ? "open" : ""} onKeyDown=${({ key }) => key === "Escape" && setMenuIsOpen(false)}>
      <a class="brand" href="#overview"><img src="/dash/icon.svg" alt="" />CrabTalk</a>
      <button class="menu" aria-expanded=${menuIsOpen} onClick=${() => setMenuIsOpen(!menuIsOpen)}>Menu</button>
      ${current && html`
        <nav aria-label="Pages" onClick=${({ target }) => target.href && setMenuIsOpen(false)}>
          ${[...Map.groupBy(pages, (page) => page.group)].map(group)}
        </nav>`}
      <div class="tools">
        <${ThemeSwitch} />
        ${current && html`<button class="quiet" onClick=${() => session.end()}>Sign out</button>`}
      </div>
    </header>
    <main ref=${main} class="${current?.name ?? ""}-page" tabindex="-1">${children}</main>
    <${Toast} />`;
}

/** When the focused control goes, as a revoked key's does, the focus moves to its card and not to the top. */
function catchLostFocus() {
  let places = [];
  addEventListener("focusin", ({ target }) => {
    if (target.closest?.("dialog") === null) places = [target, target.closest("section"), document.querySelector("main")];
  });
  new MutationObserver(() => {
    if (document.activeElement !== document.body || places[0]?.isConnected !== false) return;
    places.find((place) => place?.isConnected).focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true });
}

function ThemeSwitch() {
  const [chosen, setChosen] = useState(localStorage.getItem(THEME) ?? "");
  const [isDark, setIsDark] = useState(systemIsDark.matches);
  useEffect(() => systemIsDark.addEventListener("change", ({ matches }) => setIsDark(matches)), []);
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = chosen;
    localStorage.setItem(THEME, chosen);
  }, [chosen]);
  const system = isDark ? "dark" : "light";
  const other = (chosen || system) === "dark" ? "light" : "dark";
  // Choosing what the system has goes back to following it.
  const choose = () => setChosen(other === system ? "" : other);
  return html`<button class="quiet" onClick=${choose}>${other === "dark" ? "Dark theme" : "Light theme"}</button>`;
}

function Toast() {
  const [message, setMessage] = useState("");
  useEffect(() => {
    let timer;
    addEventListener("toast", ({ detail }) => {
      setMessage(detail);
      clearTimeout(timer);
      timer = setTimeout(() => setMessage(""), 4000 + detail.length * 50);
    });
  }, []);
  return html`<div id="toast" role="status">${message || null}</div>`;
}
