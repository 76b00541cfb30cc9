// One conversation: what was said, the turn that runs, and the controls.

import { call, get, path } from "../api.js";
import { price, sum } from "../format.js";
import { refresh, useData, useStream } from "../ui/data.js";
import { confirm } from "../ui/form.js";
import { badge, button, choice, note, notice, problem, prose, rowButton } from "../ui/parts.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../ui/view.js";
import { Composer, post } from "./composer.js";
import { Question } from "./question.js";
import { blank, fold } from "./transcript.js";
import { Item, prompt } from "./turn.js";
import { rewind, showChanges } from "./undo.js";

const PROMPTS_AT_ONCE = 30;
const NEAR_THE_END = 80;

const back = html`<a class="back" href="#chat" aria-label="All conversations">←</a>`;

/** `folders` are those of earlier conversations. */
export function NewConversation({ folders }) {
  const { data: daemon, error } = useData(() => get("/dash/api/agents"), [], 0);
  const [agent, setAgent] = useState("crab");
  const [folder, setFolder] = useState("");
  function sent(conversation) {
    location.hash = `chat/${conversation}`;
    refresh();
  }
  return html`
    <section class="conversation" aria-label="New conversation" tabindex="-1">
      <div class="bar">${back}<h2>New conversation</h2></div>
      <div class="log welcome">
        <img src="/dash/icon.svg" alt="" />
        <p>This is the agent of your terminal, with its tools and memories. A conversation goes on when you close the page.</p>
        ${problem(error)}
        ${daemon && !daemon.active_model && notice("warn", prose("No model is chosen yet. Run `crabtalk` in a terminal to choose one."))}
        <div class="choices">
          ${daemon?.agents.length > 1 && choice("Agent", agent, daemon.agents.map(({ name }) => [name]), setAgent)}
          <input aria-label="Project folder" placeholder="Project folder (optional)" autocapitalize="off" spellcheck=${false} list="folders"
            value=${folder} onInput=${({ target }) => setFolder(target.value)} />
          <datalist id="folders">${folders.map((it) => html`<option value=${it} />`)}</datalist>
        </div>
      </div>
      <${Composer} target=${{ agent, folder: folder.trim() }} sent=${sent} />
    </section>`;
}

/** A connection's replay is shown only when it is whole, so that rejoining does not flicker. */
function useTranscript(id, prompts, version) {
  const [transcript, setTranscript] = useState(blank);
  function connect() {
    let state = blank;
    return (events) => {
      state = events.reduce(fold, state);
      if (state.caughtUp) setTranscript(state);
    };
  }
  return [transcript, useStream(path`/dash/api/chats/${id}?prompts=${prompts}`, connect, [version])];
}

/** Keeps the end in view, unless the reader has scrolled away from it. */
function useEndInView() {
  const [log, follows] = [useRef(), useRef(true)];
  useLayoutEffect(() => {
    if (follows.current) log.current.scrollTop = log.current.scrollHeight;
  });
  const onScroll = ({ target }) => (follows.current = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_THE_END);
  return [{ ref: log, onScroll }, () => (follows.current = true)];
}

export function Conversation({ id, listed }) {
  const [prompts, setPrompts] = useState(PROMPTS_AT_ONCE);
  const [{ version, undone }, setHistory] = useState({ version: 0, undone: 0 });
  const [{ about, items, waiting, question, turn }, stream] = useTranscript(id, prompts, version);
  const [scrolling, toTheEnd] = useEndInView();

  // An undo in another client sends no event, but leaves fewer messages.
  const messages = useRef();
  useEffect(() => {
    if (listed?.messages < messages.current) setHistory((old) => ({ ...old, version: old.version + 1 }));
    messages.current = listed?.messages;
  }, [listed?.messages]);

  const url = path`/dash/api/chats/${id}`;
  const isBusy = turn !== null || waiting.length > 0;
  const rewound = (step) => () => setHistory((old) => ({ version: old.version + 1, undone: old.undone + step }));
  function sent() {
    setHistory((old) => ({ ...old, undone: 0 }));
    toTheEnd();
  }
  function remove() {
    confirm("Delete this conversation?", "This cannot be undone. Files and memories stay.", "Delete", async () => {
      await call("DELETE", url);
      location.hash = "chat";
    });
  }

  const paid = items.filter(({ type, usage }) => type === "end" && usage?.total_tokens > 0);
  const hasTotal = paid.length > 1 && !about.has_earlier && paid.every(({ cost_usd }) => cost_usd !== null);
  const details = about && [about.agent, hasTotal && `${price(sum(paid.map((it) => it.cost_usd)))} in all`, about.folder];
  const accept = () => post({ conversation: id, text: "Go ahead with the plan.", plan: false }).then(sent).then(refresh);
  const isGone = stream.error?.status === 404;
  return html`
    <section class="conversation" aria-label="Conversation" tabindex="-1">
      <div class="bar">
        ${back}
        <div class="about"><h2>${listed?.title || about?.title || "Untitled"}</h2>${note(details?.filter(Boolean).join(" · "))}</div>
        <span role="status">
          ${stream.lost ? !isGone && badge("Reconnecting", "warn") : question ? badge("Needs you", "warn") : isBusy && badge("Working", "good")}
        </span>
        <span class="controls">
          ${!isBusy && undone > 0 && rowButton("Redo", null, () => rewind(id, true, rewound(-1)))}
          ${!isBusy && items.length > 0 && [
            rowButton("Changes", null, () => showChanges(id)),
            rowButton("Undo", null, () => rewind(id, false, rewound(1))),
          ]}
          ${about && rowButton("Delete", "this conversation", remove)}
        </span>
      </div>
      <div class="log" role="log" aria-label="Messages" aria-busy=${turn !== null && !question} tabindex="0" ...${scrolling}>
        ${about?.has_earlier && html`<div>${button("Show earlier messages", () => setPrompts(prompts + PROMPTS_AT_ONCE))}</div>`}
        ${items.map((item, at) => html`<${Item} key=${at} item=${item} running=${turn} sender=${about.sender} />`)}
        ${waiting.map((said) => prompt(said, about.sender))}
        ${question && html`<${Question} key="question-${question.id}" conversation=${id} question=${question} />`}
        ${!isBusy && listed?.plan && html`<div>${button("Accept the plan", accept, { kind: "primary" })}</div>`}
        ${stream.error?.status > 0 && problem(stream.error)}
      </div>
      <${Composer} target=${{ conversation: id }} sent=${sent} stop=${isBusy && (() => call("POST", `${url}/stop`))} />
    </section>`;
}
