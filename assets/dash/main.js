// Signing in, the theme, and which page is shown.

import { agents } from "./agents.js";
import { call, session } from "./api.js";
import { code, fill, h, notice, stack } from "./dom.js";
import { field } from "./form.js";
import { keys } from "./keys.js";
import { models } from "./models.js";
import { overview } from "./overview.js";
import { providers } from "./providers.js";

const PAGES = new Map(Object.entries({ overview, providers, keys, models, agents }));
const THEME = "crabtalk.theme";

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const signOut = document.getElementById("sign-out");
let visit = new AbortController();

function signInForm(reason) {
  function onsubmit(event) {
    event.preventDefault();
    session.begin(new FormData(event.target).get("token").trim());
    show();
  }
  return h(
    "form",
    { class: "card stack sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, "Run ", code("crabtalk dash"), " to open this page signed in, or enter the admin token."),
    field("Admin token", "token", { type: "password", required: true, autocomplete: "current-password" }),
    h("p", { class: "notice bad", role: "alert" }, reason),
    h("button", { class: "primary" }, "Sign in"),
  );
}

async function show(reason) {
  visit.abort();
  visit = new AbortController();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  nav.hidden = signOut.hidden = !session.token;
  if (!session.token) {
    fill(main, signInForm(reason));
    return main.querySelector("input").focus();
  }
  const name = PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : "overview";
  for (const link of nav.children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.title = `${nav.querySelector("[aria-current]").textContent} · CrabTalk`;
  const root = stack();
  fill(main, root);
  await PAGES.get(name)(root, visit.signal).catch((error) => root.append(notice("bad", error.message)));
}

async function navigate() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return show();
  history.replaceState(null, "", location.pathname);
  try {
    if (!session.token) session.begin((await call("POST", "/dash/api/sign-in", { ticket })).token);
    show();
  } catch (error) {
    show(error.message);
  }
}

function setUpTheme() {
  const toggle = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const other = () => ((localStorage.getItem(THEME) ?? systemTheme()) === "dark" ? "light" : "dark");
  function apply() {
    document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
    toggle.textContent = other() === "dark" ? "Dark theme" : "Light theme";
  }
  toggle.addEventListener("click", () => {
    // Choosing what the system has goes back to following it.
    if (other() === systemTheme()) localStorage.removeItem(THEME);
    else localStorage.setItem(THEME, other());
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}

signOut.addEventListener("click", () => session.end());
addEventListener("signed-out", (event) => show(event.detail));
addEventListener("hashchange", navigate);
setUpTheme();
navigate();
