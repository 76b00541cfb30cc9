// Which page is shown.

import { call, session } from "./api.js";
import { Chat } from "./chat/chat.js";
import { Agents } from "./pages/agents.js";
import { Jobs } from "./pages/jobs.js";
import { Keys } from "./pages/keys.js";
import { LocalModels } from "./pages/local-models.js";
import { McpServers } from "./pages/mcp.js";
import { Memories } from "./pages/memories.js";
import { Models } from "./pages/models.js";
import { Overview } from "./pages/overview.js";
import { People } from "./pages/people.js";
import { Playground } from "./pages/playground.js";
import { Providers } from "./pages/providers.js";
import { Request } from "./pages/request.js";
import { SignIn } from "./pages/sign-in.js";
import { Skills } from "./pages/skills.js";
import { Spend } from "./pages/spend.js";
import { Dialogs } from "./ui/form.js";
import { Frame } from "./ui/frame.js";
import { html, render } from "./ui/view.js";

/** A page is at `#name`, or `#name/subject`. One without a group is not in the menu. */
const PAGES = [
  { name: "overview", title: "Overview", group: "Gateway", View: Overview },
  { name: "spend", title: "Spend", group: "Gateway", View: Spend },
  { name: "providers", title: "Providers", group: "Gateway", View: Providers },
  { name: "models", title: "Models", group: "Gateway", View: Models },
  { name: "local", title: "Local models", group: "Gateway", View: LocalModels },
  { name: "keys", title: "Keys", group: "Gateway", View: Keys },
  { name: "playground", title: "Playground", group: "Gateway", View: Playground },
  { name: "chat", title: "Chat", group: "Agent", View: Chat },
  { name: "agents", title: "Agents", group: "Agent", View: Agents },
  { name: "memories", title: "Memories", group: "Agent", View: Memories },
  { name: "jobs", title: "Jobs", group: "Agent", View: Jobs },
  { name: "skills", title: "Skills", group: "Agent", View: Skills },
  { name: "mcp", title: "MCP servers", group: "Agent", View: McpServers },
  { name: "people", title: "People", group: "Agent", View: People },
  { name: "request", title: "Request", View: Request },
];

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function show(reason) {
  const [name, ...subject] = location.hash.slice(1).split("/");
  const page = session.token && (PAGES.find((page) => page.name === name) ?? PAGES[0]);
  document.title = `${page?.title ?? "Sign in"} · CrabTalk`;
  const content = page
    ? html`<${page.View} subject=${decoded(subject.join("/"))} /><${Dialogs} key=${location.hash} />`
    : html`<${SignIn} reason=${reason} />`;
  render(html`<${Frame} pages=${PAGES} current=${page}>${content}<//>`, document.getElementById("app"));
}

/** A ticket is used up also in a tab that is signed in, or its link would stay good. */
async function navigate(event) {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return show();
  history.replaceState(null, "", location.pathname + (event ? new URL(event.oldURL).hash : ""));
  try {
    session.begin(await call("POST", "/dash/api/sign-in", { ticket }, { relayed: true }));
  } catch (error) {
    show(error.message);
  }
}

addEventListener("session", (event) => show(event.detail));
addEventListener("hashchange", navigate);
navigate();
