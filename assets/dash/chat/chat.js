// Chat: the list of conversations, beside the one that is open.

import { get, path } from "../api.js";
import { useData, useSettled } from "../ui/data.js";
import { ownerPage } from "../ui/owner.js";
import { badge, empty, note, problem, search } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";
import { Conversation, NewConversation } from "./conversation.js";

/** A passage, from a little before the first word that was searched for. */
function around(passage, query) {
  const at = passage.toLowerCase().indexOf(query.toLowerCase().split(/\s+/)[0]);
  return at > 20 ? `…${passage.slice(at - 20).toWellFormed()}` : passage;
}

export const Chat = ownerPage("Chat", ({ subject }) => {
  const [typed, setTyped] = useState("");
  const query = useSettled(typed.trim());
  // A search reads every conversation, so it is not repeated.
  const { data: listed, error } = useData(() => get(path`/dash/api/chats?q=${query}`), [query], query ? 0 : 3000);
  const id = /^\d+$/.test(subject) ? Number(subject) : null;

  const entry = (it) => html`
    <a key=${it.id} href="#chat/${it.id}" aria-current=${it.id === id ? "page" : null}>
      <span>${it.title || "Untitled"}</span>
      ${it.asks ? badge("Needs you", "warn") : it.working && badge("Working", "good")}
      ${note(it.passage ? around(it.passage, query) : [it.date, it.agent, it.sender].join(" · "))}
    </a>`;
  return html`
    <div class="chat ${subject ? "is-open" : ""}">
      <h1 class="unseen">Chat</h1>
      <section class="conversations" aria-label="Conversations" tabindex="-1">
        <div class="bar">${search("Search conversations", typed, setTyped)}<a class="button" href="#chat/new">New</a></div>
        ${problem(error)}
        <div class="list">${listed?.map(entry)}${listed?.length === 0 && empty(query ? "None matches." : "No conversations yet.")}</div>
      </section>
      ${id === null
        ? html`<${NewConversation} folders=${[...new Set(listed?.map((it) => it.folder).filter(Boolean))]} />`
        : html`<${Conversation} key=${id} id=${id} listed=${listed?.find((it) => it.id === id)} />`}
    </div>`;
});
