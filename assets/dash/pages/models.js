// Every model: who serves it and in what shares, its pin, and its price.

import { call, get, path } from "../api.js";
import { percent, plural, rate, some, sum } from "../format.js";
import { useData } from "../ui/data.js";
import { Dialog, field, open } from "../ui/form.js";
import { toast } from "../ui/frame.js";
import { Card, Page, Table, badge, button, code, matches, muted, note, notice, rowButton, search, strong } from "../ui/parts.js";
import { html, useEffect, useState } from "../ui/view.js";

export const mayEdit = (routing, settings) => settings.source === "dynamic" || routing.editable;

/** Says what was done, and which pins had to go with it. */
export function announce(done, outcome) {
  const models = outcome?.unpinned ?? [];
  toast(models.length ? `${done} ${some(models)} ${models.length > 1 ? "are" : "is"} no longer pinned.` : done);
}

/** Whether a line of usage or of the log is at $0 only because its model has no price. */
export function isUnpriced(routing, { model, provider, cost_usd, prompt_tokens }) {
  if (cost_usd > 0 || !prompt_tokens || provider === "local") return false;
  const servers = routing.models.find(({ name }) => name === model)?.providers ?? [];
  return !servers.some(({ name, price }) => price && (!provider || name === provider));
}

export const noPrice = (model) => html`<a href=${path`#models/${model}`}>No price</a>`;

const hasPatterns = (routing) => routing.providers.some(({ settings }) => settings.models.join().includes("*"));

export function missingPrices(routing, lines) {
  // A model that a pattern serves is in no list, so only its spend shows that it has no price.
  const isUnlisted = (model) => hasPatterns(routing) && !routing.models.some(({ name }) => name === model);
  const lacksPrice = ([model, used]) =>
    routing.unpriced.includes(model) || (isUnlisted(model) && sum(used.map((it) => it.prompt_tokens)) > 0 && used.every((it) => !it.cost_usd));
  const models = [...Map.groupBy(lines.filter((line) => line.requests), (line) => line.model)].filter(lacksPrice).map(([model]) => model);
  const link = html`<a href=${path`#models/${models.length > 1 && !models.some(isUnlisted) ? "no price" : models[0]}`}>Set a price</a>`;
  return models.length > 0 && notice("warn", `Spend leaves out ${some(models)}, for which no price is known. `, link);
}

/** A provider's whole list of models may hold dozens that are retiring, so only a few are named. */
export function retirements(sentences, shown = 3) {
  const more = sentences.length - shown;
  const lines = sentences.slice(0, shown).map((sentence, index) => [index > 0 && html`<br />`, sentence]);
  const rest = more > 0 && [html`<br />`, code("crabtalk doctor"), ` lists these and ${more} more.`];
  return lines.length > 0 && notice("warn", lines, rest);
}

export function Models({ subject }) {
  const { data: routing, error } = useData(() => get("/dash/api/routing"));
  const [filter, setFilter] = useState(subject);
  useEffect(() => setFilter(subject), [subject]);
  const words = ({ name, providers, pin }) => [name, pin && "pinned", ...providers.map((it) => [it.name, it.price ? "" : "no price"])];
  const models = routing?.models.filter((model) => matches(filter, ...words(model)));
  // A model that a pattern serves is in no list.
  const mayPrice = routing?.editable && /^\S+$/.test(filter) && hasPatterns(routing);
  const priceIt = mayPrice && button(`Set a price for ${filter}`, () => setPrice({ name: filter, providers: [] }));
  const whenEmpty = filter ? ["No listed model matches. ", priceIt] : html`None yet. <a href="#providers">Add a provider</a>, or <a href="#local">pull a local model</a>.`;
  return html`
    <${Page} title="Models" error=${error}>
      ${routing && html`
        <${Card} title="All models" actions=${[note(plural(models.length, "model")), search("Find a model", filter, setFilter)]}>
          <${Table} columns=${columns(routing)} rows=${models} whenEmpty=${whenEmpty} atFirst=${50} />
        <//>`}
    <//>`;
}

const settingsOf = (routing, name) => routing.providers.find(({ settings }) => settings.name === name)?.settings;

/** A pulled model that a provider lists as well runs here only if it is pinned here. */
const targets = ({ providers, pulled }) => [...new Set([...providers.map(({ name }) => name), ...(pulled ? ["local"] : [])])];

function columns(routing) {
  function servers({ providers, pin }) {
    if (pin) return [`${pin} `, providers.some(({ name }) => name === pin) ? badge("Pinned") : badge("Pinned, but not served there", "bad")];
    if (providers.length === 1) return providers[0].name;
    const weight = ({ name }) => settingsOf(routing, name)?.weight ?? 1;
    return providers.map((it) => html`<div>${it.name} ${muted(percent(weight(it) / sum(providers.map(weight)) || 0))}</div>`);
  }
  function prices({ providers, pin }) {
    const text = ({ price }) => price && (price.prompt + price.completion ? `${rate(price.prompt)} / ${rate(price.completion)}` : "Free");
    const all = new Set(providers.filter(({ name }) => !pin || name === pin).map(text));
    return [...all].map((price) => html`<div>${price ?? badge("No price", "warn")}</div>`);
  }
  const actions = (model) => [
    (targets(model).length > 1 || model.pin) && rowButton("Route", model.name, () => route(routing, model)),
    routing.editable && rowButton("Set price", `of ${model.name}`, () => setPrice(model)),
    html`<a class="button quiet" href=${path`#playground/${model.name}`} aria-label="Try ${model.name}">Try</a>`,
  ];
  return [
    ["Model", ({ name }) => strong(name), "wide"],
    ["Served by", servers, "wide"],
    ["In / out, per million tokens", prices, "number wide"],
    ["Actions", actions, "actions"],
  ];
}

function route(routing, model) {
  const weighted = model.providers.map(({ name }) => settingsOf(routing, name)).filter(Boolean);
  const weight = (settings, at) => {
    const others = settings.models.filter((name) => name !== model.name);
    const hint = others.length > 0 && `Also its weight for ${some(others, 2)}`;
    const limits = { type: "number", min: 0, required: true, readonly: !mayEdit(routing, settings) };
    return field(`Weight of ${settings.name}`, `weight${at}`, { value: settings.weight, width: "half", hint, ...limits });
  };
  async function submit(values) {
    for (const [at, { name, weight }] of weighted.entries()) {
      const wanted = Number(values[`weight${at}`]);
      if (wanted !== weight) await call("PATCH", path`/dash/api/providers/${name}`, { weight: wanted });
    }
    const provider = values.pin || null;
    if (routing.editable && provider !== model.pin) await call("PUT", path`/dash/api/pins/${model.name}`, { provider });
    toast("Saved.");
  }
  const options = [["", "Not pinned"], ...targets(model).map((name) => [name])];
  const hint = "A pin sends all of this model's requests to one provider, even while it fails.";
  open(html`
    <${Dialog} title="Route ${model.name}" intro="A weight belongs to the provider, and counts for every model that it shares." action="Save" submit=${submit}>
      ${weighted.map(weight)}
      ${field("Pin", "pin", { value: model.pin ?? "", options, hint, disabled: !routing.editable })}
    <//>`);
}

function setPrice({ name, providers }) {
  const known = providers.find(({ price }) => price)?.price;
  const amount = (label, side) => field(label, side, { value: known?.[side], type: "number", min: 0, step: "any", required: true, width: "half" });
  const submit = ({ prompt, completion }) => call("PUT", path`/dash/api/prices/${name}`, { prompt: Number(prompt), completion: Number(completion) });
  const intro = "Dollars for a million tokens, at every provider, from the next request on. This replaces a list price, with its tiers and cache prices.";
  open(html`<${Dialog} title="The price of ${name}" intro=${intro} action="Save" submit=${submit}>${amount("Prompt", "prompt")}${amount("Completion", "completion")}<//>`);
}
