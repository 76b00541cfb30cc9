// What the agent remembers: reading, editing and forgetting it.

import { call, get, path } from "../api.js";
import { moment, whole } from "../format.js";
import { useData, useSettled } from "../ui/data.js";
import { Dialog, confirm, field, open } from "../ui/form.js";
import { Markdown } from "../ui/markdown.js";
import { ownerPage } from "../ui/owner.js";
import { Card, Page, Table, badge, button, choice, empty, note, notice, rowButton, search, strong } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";

/** `subject` is the person or group whose they are, and empty for the owner. */
export const Memories = ownerPage("Memories", ({ subject }) => {
  const [typed, setTyped] = useState("");
  const query = useSettled(typed.trim());
  // Each load indexes the files afresh, so it is not repeated.
  const load = async () => ({ of: subject, ...(await get(path`/dash/api/memories?of=${subject}&q=${query}`)) });
  const { data, error } = useData(load, [subject, query], 0);
  const { data: known } = useData(() => get("/dash/api/people"), [], 0);

  const others = known ? [...known.people.filter(({ owner }) => !owner).map(({ name }) => name), ...known.groups] : [];
  const holders = [["", "The owner's"], ...others.map((name) => [name])];
  const actions = [
    others.length > 0 && choice("Whose memories", subject, holders, (name) => (location.hash = path`memories/${name}`)),
    button("Add memory", () => add(subject), { kind: "primary" }),
  ];
  const { of, entries, count, overview, overview_is_cut, problems } = data ?? {};
  return html`
    <${Page} title="Memories" actions=${actions} error=${error}>
      ${of === subject && html`
        ${problems.map((problem) => notice("warn", problem))}
        <${Card} title="In every prompt" actions=${!overview_is_cut && rowButton("Edit", "the overview", () => editOverview(of, overview))}>
          ${overview_is_cut && notice("warn", "MEMORY.md is too long, so the agent sees only its start. Shorten the file in an editor.")}
          ${overview ? html`<div class="padded ruled"><${Markdown} text=${overview} /></div>` : empty("MEMORY.md is empty.")}
        <//>
        <${Card} title="Entries" actions=${[note(!query && count > entries.length && `The newest of ${whole(count)}`), search("Search memories", typed, setTyped)]}>
          <${Table} columns=${columns(of)} rows=${entries} id=${(entry) => entry.path} whenEmpty=${query ? "None matches." : "Nothing is remembered yet."} />
        <//>`}
    <//>`;
}, { needsDaemon: false });

function columns(of) {
  const url = (entry) => path`/dash/api/memory?of=${of}&name=${entry.name}&path=${entry.path}`;
  const forget = (entry) =>
    confirm(`Forget ${entry.name}?`, "Its file is deleted. Conversations that mention it stay.", "Forget", () => call("DELETE", url(entry)));
  const actions = (entry) => [rowButton("Edit", entry.name, () => edit(url(entry))), rowButton("Forget", entry.name, () => forget(entry))];
  const marks = ({ shared, local }) => [shared && [" ", badge("For everyone")], local && [" ", badge("Local only")]];
  return [
    ["Name", (entry) => [strong(entry.name), marks(entry), note(entry.description)], "wide"],
    ["Content", (entry) => entry.excerpt, "wide"],
    ["Changed", (entry) => moment(entry.modified), "number"],
    ["Actions", actions, "actions"],
  ];
}

const entryFields = (entry) => [field("Description", "description", { value: entry?.description }), field("Content", "content", { value: entry?.content, rows: 12 })];

function add(of) {
  const submit = (entry) => call("POST", path`/dash/api/memories?of=${of}`, entry);
  open(html`<${Dialog} title="Add a memory" action="Save" submit=${submit} wide>${field("Name", "name", { required: true })}${entryFields()}<//>`);
}

async function edit(url) {
  const entry = await get(url);
  const submit = (values) => call("PUT", url, { ...values, modified: entry.modified });
  open(html`<${Dialog} title=${entry.name} action="Save" submit=${submit} wide>${entryFields(entry)}<//>`);
}

function editOverview(of, before) {
  const submit = ({ text }) => call("PUT", path`/dash/api/memories/overview?of=${of}`, { text, before });
  open(html`<${Dialog} title="MEMORY.md" action="Save" submit=${submit} wide>${field("Text", "text", { value: before, rows: 16 })}<//>`);
}
