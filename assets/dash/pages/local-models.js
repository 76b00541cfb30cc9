// Local models: what is here, what is on its way, and what could be pulled.

import { call, get, path } from "../api.js";
import { bytes, compact, moment } from "../format.js";
import { refresh, useData } from "../ui/data.js";
import { confirm, valuesOf } from "../ui/form.js";
import { Card, Page, Table, badge, button, meter, note, problem, prose, rowButton, strong } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";
import { announce } from "./models.js";

const pull = (name) => call("PUT", path`/dash/api/models/${name}`).then(refresh);
const cancel = (name) => call("DELETE", path`/dash/api/pulls/${name}`).then(refresh);
const isRunning = (pull) => pull && !pull.error && !pull.cancelled;

function remove({ name, size }) {
  confirm(`Remove ${name}?`, `This frees ${bytes(size)}.`, "Remove", async () => {
    announce(`Removed ${name}.`, await call("DELETE", path`/dash/api/models/${name}`));
  });
}

function progress({ name, error, cancelled, converting, done, total }) {
  if (error) return note(prose(error), "bad");
  if (cancelled) return [badge(total === undefined ? "Unfinished" : "Cancelled"), note(done && `${bytes(done)} are kept, to go on from.`)];
  const text = !total ? "Starting…" : `${converting ? "Converting" : "Downloading"}: ${bytes(done)} of ${bytes(total)}`;
  return [text, meter(done / total, `Progress of ${name}`)];
}

function pullActions(it) {
  const { name, size } = it;
  if (isRunning(it)) return [rowButton("Cancel", name, () => cancel(name))];
  const discard = size === undefined ? () => cancel(name) : () => remove(it);
  return [rowButton("Resume", name, () => pull(name)), rowButton("Discard", name, discard)];
}

const PULL = [["Model", ({ name }) => strong(name), "wide"], ["Progress", progress, "wide"], ["Actions", pullActions, "actions"]];

const HOLDERS = { ollama: "Belongs to Ollama", hugging_face: "In Hugging Face's cache" };

const PULLED = [
  ["Model", ({ name }) => strong(name), "wide"],
  ["Size", ({ size }) => bytes(size), "number"],
  ["Pulled", ({ pulled_at }) => moment(pulled_at), "number"],
  ["Actions", (model) => note(HOLDERS[model.origin]) ?? rowButton("Remove", model.name, () => remove(model)), "actions"],
];

/** This gateway's own, and what another process or an earlier run has left. */
function allPulls({ pulls, unfinished }) {
  const isSame = (one, other) => one.name.toLowerCase() === other.name.toLowerCase();
  const own = Object.entries(pulls).map(([name, pull]) => ({ name, ...pull }));
  const left = unfinished.filter((it) => !own.some((pull) => isSame(pull, it))).map(({ name, size }) => ({ name, done: size, cancelled: true }));
  return [...own, ...left].map((pull) => ({ ...pull, size: unfinished.find((it) => isSame(pull, it))?.size }));
}

export function LocalModels() {
  const { data, error } = useData(() => get("/dash/api/models"), [], 1000);
  const pulls = data && allPulls(data);
  return html`
    <${Page} title="Local models" error=${error}>
      ${data && html`
        <${Card} title="On this machine">
          <${Table} columns=${PULLED} rows=${data.pulled} whenEmpty="None yet. A model that you pull serves at once, under its own name." />
        <//>
        ${pulls.length > 0 && html`<${Card} title="Pulls"><${Table} columns=${PULL} rows=${pulls} /><//>`}
        <${Finder} suggested=${data.suggested} pulled=${data.pulled} pulls=${pulls} />`}
    <//>`;
}

async function find(query) {
  const found = await get(path`/dash/api/search?q=${query}`).catch((error) => Object.assign([], { error }));
  // A quantisation or an Ollama tag is in no search result, and can be pulled all the same.
  const asTyped = /^\S+[/:]\S+$/.test(query) && !found.some(({ name }) => name === query);
  return { query, error: found.error, models: asTyped ? [{ name: query, note: "As typed" }, ...found] : found };
}

function Finder({ suggested, pulled, pulls }) {
  const [query, setQuery] = useState("");
  const [found, setFound] = useState(null);
  async function onSubmit(event) {
    event.preventDefault();
    const { query } = valuesOf(event.target);
    setQuery(query);
    if (query) setFound(await find(query));
  }

  const pullOf = (name) => pulls.find((pull) => pull.name === name);
  function action({ name }) {
    if (pulled.some((model) => model.name === name)) return badge("On this machine", "good");
    return isRunning(pullOf(name)) ? button("Cancel", () => cancel(name), { subject: `pulling ${name}` }) : button("Pull", () => pull(name), { subject: name });
  }
  const columns = [
    ["Model", (model) => [model.name, note(model.note), pullOf(model.name) && html`<div>${progress(pullOf(model.name))}</div>`], "wide"],
    query && ["Downloads", ({ downloads }) => downloads !== undefined && compact(downloads), "number"],
    query && ["Likes", ({ likes }) => likes !== undefined && compact(likes), "number"],
    ["Actions", action, "actions"],
  ];
  const suggestions = suggested.map((name, index) => ({ name, note: index ? "For a small machine" : "A good start" }));
  const answer = query ? found?.query === query && found : { models: suggestions };
  const form = html`
    <form class="bar search" role="search" onSubmit=${onSubmit}>
      <input type="search" name="query" aria-label="Model search" placeholder="Search Hugging Face, or a full name" />
      <button>Search</button>
    </form>`;
  return html`
    <${Card} title="Find a model" actions=${form}>
      ${problem(answer?.error)}
      <${Table} columns=${columns.filter(Boolean)} rows=${answer?.models ?? []} whenEmpty=${answer ? "Nothing found." : "Searching…"} />
    <//>`;
}
