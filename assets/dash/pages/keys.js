// Keys and teams, above the budgets of both and of agents.

import { call, get, path } from "../api.js";
import { dollars, plural, some } from "../format.js";
import { useData } from "../ui/data.js";
import { confirm } from "../ui/form.js";
import { Card, Page, Table, badge, button, code, matches, muted, note, notice, rowButton, search, strong } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";
import { Budgets } from "./budgets.js";
import { editKey, editTeam, rotate } from "./key-forms.js";

const FILTERED_FROM = 10;

async function load() {
  const month = `${new Date().toISOString().slice(0, 8)}01`;
  const usage = (by) => `/v1/usage?by=${by}&since=${month}`;
  const urls = ["/v1/admin/keys", "/v1/admin/teams", "/v1/budget", "/dash/api/routing", usage("team,key")];
  const [keys, teams, budgets, routing, spend] = await Promise.all(urls.map(get));
  return { keys, teams, budgets, routing, spend };
}

export function Keys() {
  const { data, error } = useData(load, [], 3000);
  const [filter, setFilter] = useState("");
  const create = data && button("Create key", () => editKey(data, null), { kind: "primary" });
  return html`<${Page} title="Keys and budgets" actions=${create} error=${error}>${data && cards(data, filter, setFilter)}<//>`;
}

function cards(data, filter, setFilter) {
  const { keys, teams, budgets, routing } = data;
  const noKeys = routing.requires_keys ? "No keys, so every request is refused until you create one." : "No keys, so requests need none.";
  const setPrices = html`<a href="#models/no%20price">Set prices</a>`;
  return html`
    ${budgets.length > 0 && routing.unpriced.length > 0 &&
      notice("warn", `No price is known for ${some(routing.unpriced)}, so callers with a budget are refused there. `, setPrices)}
    <${Card} title="Keys" actions=${(filter || keys.length >= FILTERED_FROM) && search("Find a key", filter, setFilter)}>
      <${Table} columns=${keyColumns(data)} rows=${keys.filter((key) => matches(filter, key.name, key.team))} whenEmpty=${filter ? "No key matches." : noKeys} />
    <//>
    <${Card} title="Teams" actions=${button("Create team", () => editTeam(data, null))}>
      <${Table} columns=${teamColumns(data)} rows=${teams} whenEmpty="No teams. A team's keys share its limits." />
    <//>
    <${Budgets} ...${data} />`;
}

function limits({ rate_limit: rate, budget }, none) {
  const parts = [
    rate?.rpm != null && `${plural(rate.rpm, "request")}/min`,
    rate?.tpm != null && `${plural(rate.tpm, "token")}/min`,
    budget !== null && `${dollars(budget)} budget`,
  ];
  return parts.filter(Boolean).join(" · ") || muted(none);
}

/** Its last working moment, in the reader's own time. */
function expiry({ expires_at }) {
  if (!expires_at) return muted("No end");
  if (new Date(expires_at) <= new Date()) return badge("Expired", "bad");
  const style = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" };
  return new Date(new Date(expires_at) - 1).toLocaleString([], style);
}

const mayUse = ({ models, providers }) =>
  [models.includes("*") ? "All" : some(models) || "None", note(providers && `only through ${some(providers) || "no provider"}`)];

function spendColumn(spend, by) {
  const totals = new Map();
  for (const line of spend) totals.set(line[by], (totals.get(line[by]) ?? 0) + line.cost_usd);
  return ["This month (UTC)", ({ name }) => dollars(totals.get(name) ?? 0), "number"];
}

const unlessInConfig = (actions) => (entry) => (entry.source === "config" ? note("Set in the config file") : actions(entry));

function keyColumns(data) {
  const revoke = ({ name }) =>
    confirm(`Revoke ${name}?`, "Apps that use it stop working within a second. This cannot be undone.", "Revoke", () =>
      call("DELETE", path`/v1/admin/keys/${name}`),
    );
  const actions = (key) => [
    rowButton("Edit", key.name, () => editKey(data, key)),
    rowButton("Rotate", key.name, () => rotate(key)),
    rowButton("Revoke", key.name, () => revoke(key)),
  ];
  return [
    ["Name", (key) => [strong(key.name), note(code(key.key || "empty"))], "wide"],
    ["Models", mayUse],
    ["Works until", expiry],
    spendColumn(data.spend, "key"),
    ["Limits", (key) => [limits(key, "Defaults"), note(key.team && `and those of the team ${key.team}`)], "wide"],
    ["Actions", unlessInConfig(actions), "actions"],
  ];
}

function teamColumns(data) {
  const remove = ({ name }) =>
    confirm(`Delete ${name}?`, "Its spend stays in the reports.", "Delete", () => call("DELETE", path`/v1/admin/teams/${name}`));
  const actions = (team) => [
    rowButton("Edit", `the team ${team.name}`, () => editTeam(data, team)),
    rowButton("Delete", `the team ${team.name}`, () => remove(team)),
  ];
  return [
    ["Name", (team) => strong(team.name), "wide"],
    ["Models", mayUse],
    ["Keys", (team) => some(data.keys.filter((key) => key.team === team.name).map((key) => key.name)) || muted("None")],
    spendColumn(data.spend, "team"),
    ["Limits", (team) => limits(team, "None"), "wide"],
    ["Actions", unlessInConfig(actions), "actions"],
  ];
}
