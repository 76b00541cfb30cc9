// Local models: what is here, what is on its way, and what could be pulled.

import { call, get, path } from "./api.js";
import { button, card, empty, fill, guarded, h, heading, live, meter, note, table } from "./dom.js";
import { confirm } from "./form.js";
import { bytes, compact, moment } from "./format.js";

export async function models(root, signal) {
  let suggested = [];
  async function load() {
    const data = await get("/dash/api/models");
    suggested = data.suggested;
    return data;
  }
  root.append(heading("Local models"));
  const refresh = await live(root, signal, { load, draw: (data) => draw(data, () => refresh()), every: 1000 });
  root.append(finder(suggested, refresh));
}

function progress([name, { error, converting, done, total }]) {
  if (error) return note(error, "bad");
  const text = !total ? "Starting…" : `${converting ? "Converting" : "Downloading"}: ${bytes(done)} of ${bytes(total)}`;
  return [text, meter(done / total, `Progress of ${name}`)];
}

function draw({ pulled, pulls }, refresh) {
  function stop([name, { error }]) {
    return button(error ? "Dismiss" : "Cancel", () => call("DELETE", path`/dash/api/pulls/${name}`).then(refresh), { kind: "quiet", subject: name });
  }
  function remove({ name, size }) {
    confirm(`Remove ${name}?`, `This frees ${bytes(size)}.`, "Remove", () => call("DELETE", path`/dash/api/models/${name}`).then(refresh));
  }
  const pullColumns = [["Model", ([name]) => h("strong", {}, name), "wide"], ["Progress", progress, "wide"], ["Actions", stop, "actions"]];
  const columns = [
    ["Model", (model) => h("strong", {}, model.name), "wide"],
    ["Size", (model) => bytes(model.size), "number"],
    ["Pulled", (model) => moment(model.pulled_at), "number"],
    ["Actions", (model) => button("Remove", () => remove(model), { kind: "quiet", subject: model.name }), "actions"],
  ];
  return [
    card("On this machine", [], table(columns, pulled, "None yet. A model that you pull serves at once, under its own name.")),
    Object.keys(pulls).length > 0 && card("Pulling", [], table(pullColumns, Object.entries(pulls))),
  ];
}

function finder(suggested, refresh) {
  const pull = (name) => call("PUT", path`/dash/api/models/${name}`).then(refresh);
  const columns = [
    ["Model", (model) => [model.name, note(model.note)], "wide"],
    ["Downloads", (model) => model.downloads !== undefined && compact(model.downloads), "number"],
    ["Likes", (model) => model.likes !== undefined && compact(model.likes), "number"],
    ["Actions", (model) => button("Pull", () => pull(model.name), { subject: model.name }), "actions"],
  ];
  const suggestions = suggested.map((name, index) => ({ name, note: index ? "For a small machine" : "A good start" }));
  const results = h("div", { "aria-live": "polite" }, table([columns[0], columns[3]], suggestions));
  const input = h("input", { type: "search", required: true, "aria-label": "Model search", placeholder: "Search Hugging Face, or a full name" });

  const onsubmit = guarded(async (event) => {
    event.preventDefault();
    const query = input.value.trim();
    fill(results, empty("Searching…"));
    const found = await get(path`/dash/api/search?q=${query}`).catch((error) => Object.assign([], { error }));
    if (query !== input.value.trim()) return;
    // A quantisation or an Ollama tag is in no search result, and can be pulled all the same.
    const asTyped = /^\S+[/:]\S+$/.test(query) && !found.some(({ name }) => name === query);
    fill(results, table(columns, asTyped ? [{ name: query, note: "As typed" }, ...found] : found, found.error?.message ?? "Nothing found."));
  });
  return card("Find a model", h("form", { class: "bar search", role: "search", onsubmit }, input, h("button", {}, "Search")), results);
}
