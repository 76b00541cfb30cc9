// The dialogs that create, edit and rotate keys and teams.

import { call, path } from "../api.js";
import { names, zone } from "../format.js";
import { Dialog, changes, field, number, open } from "../ui/form.js";
import { Copy, note } from "../ui/parts.js";
import { html } from "../ui/view.js";

export const RESETS = [["never", "Never"], ["daily", "Daily (UTC)"], ["monthly", "Monthly (UTC)"]];
const GRACE_PERIODS = [[0, "No longer"], [3600, "An hour"], [86_400, "A day"], [604_800, "A week"]];

/** The fields that keys and teams share. `unset` says what an empty limit means. */
function limitFields(routing, old, unset) {
  const amount = (label, name, value, step) => field(label, name, { value, type: "number", min: 0, step, width: "half", placeholder: unset });
  const providers = new Set([...(old.providers ?? []), ...routing.providers.map(({ settings }) => settings.name), "local"]);
  const box = (name) =>
    html`<label class="check"><input type="checkbox" name="providers" value=${name} defaultChecked=${old.providers?.includes(name)} />${name}</label>`;
  return [
    field("Models", "models", { value: old.models.join(", "), required: true, hint: "Separated by commas. * matches any text." }),
    amount("Requests a minute", "rpm", old.rate_limit?.rpm),
    amount("Tokens a minute", "tpm", old.rate_limit?.tpm),
    amount("Budget ($)", "budget", old.budget, "any"),
    field("Budget resets", "reset", { value: old.budget_reset, options: [["", "Default"], ...RESETS], width: "half" }),
    html`<fieldset><legend>Only through these providers</legend><div class="choices">${[...providers].map(box)}</div>${note("With none ticked, all may serve it.")}</fieldset>`,
  ];
}

const limitsFrom = (old, values) => ({
  name: values.name,
  models: names(values.models),
  // An empty list, which allows none, must not turn into no list, which allows all.
  providers: values.providers.length || old.providers?.length === 0 ? values.providers : null,
  rate_limit: values.rpm || values.tpm ? { rpm: number(values.rpm), tpm: number(values.tpm) } : null,
  budget: number(values.budget),
  budget_reset: values.reset || null,
});

export function editTeam({ routing }, saved) {
  const old = saved ?? { models: ["*"] };
  function submit(values) {
    const patch = changes(old, limitsFrom(old, values));
    return saved ? call("PATCH", path`/v1/admin/teams/${saved.name}`, patch) : call("POST", "/v1/admin/teams", patch);
  }
  open(html`
    <${Dialog} title=${saved ? `Edit the team ${saved.name}` : "Create a team"} action=${saved ? "Save" : "Create"} submit=${submit}>
      ${!saved && field("Name", "name", { required: true })}${limitFields(routing, old, "No limit")}
    <//>`);
}

/** The local date of the last moment before `end`. */
function lastDay(end) {
  const last = new Date(new Date(end) - 1);
  return new Date(last - last.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

function endOf(date) {
  const [year, month, day] = date.split("-").map(Number);
  return new Date(year, month - 1, day + 1).toISOString();
}

export function editKey({ routing, teams }, saved) {
  const old = saved ?? { models: ["*"] };
  const expires = old.expires_at ? lastDay(old.expires_at) : "";
  const teamNames = [...new Set([...teams.map(({ name }) => name), old.team].filter(Boolean))];
  async function submit(values) {
    const expires_at = values.expires === expires ? undefined : (values.expires && endOf(values.expires)) || null;
    const patch = changes(old, { ...limitsFrom(old, values), team: values.team || null, expires_at });
    if (!saved) return reveal(await call("POST", "/v1/admin/keys", patch));
    await call("PATCH", path`/v1/admin/keys/${saved.name}`, patch);
  }
  const intro = !routing.requires_keys && !routing.allows_anonymous && "From the first key on, every app needs one. Agents do not.";
  open(html`
    <${Dialog} title=${saved ? `Edit ${saved.name}` : "Create a key"} intro=${intro} action=${saved ? "Save" : "Create"} submit=${submit}>
      ${!saved && field("Name", "name", { required: true })}
      ${limitFields(routing, old, "Default")}
      ${field("Last day", "expires", { value: expires, type: "date", max: "9998-12-31", width: "half", hint: `It works until that day ends in ${zone}.` })}
      ${teamNames.length > 0 && field("Team", "team", { value: old.team, options: [["", "None"], ...teamNames.map((name) => [name])], width: "half" })}
    <//>`);
}

export function rotate({ name }) {
  const submit = async ({ grace }) => reveal(await call("POST", path`/v1/admin/keys/${name}/rotate`, { grace_seconds: Number(grace) }));
  open(html`
    <${Dialog} title="Rotate ${name}" intro="It gets a new secret, and keeps its settings and its spend." action="Rotate" submit=${submit}>
      ${field("The old secret works for", "grace", { value: 86_400, options: GRACE_PERIODS })}
    <//>`);
}

function reveal({ name, key }) {
  const value = (label, text) => html`
    <div class="code">
      <div class="bar"><small>${label}</small><${Copy} text=${text} subject="the ${label.toLowerCase()}" /></div>
      <output class="secret" aria-label=${label}>${text}</output>
    </div>`;
  return html`
    <${Dialog} title="The key for ${name}" intro="Store it now. It cannot be shown again." cancel="Done" stays>
      ${value("Secret", key)}${value("Base URL", `${location.origin}/v1`)}
      ${note(`For Anthropic's SDKs, the base URL is ${location.origin}.`)}
    <//>`;
}
