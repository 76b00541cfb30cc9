// What is left of each budget, and the caps on agents.

import { call, path } from "../api.js";
import { day, dollars, some } from "../format.js";
import { Dialog, confirm, field, open } from "../ui/form.js";
import { Card, Table, badge, button, meter, notice, rowButton, strong } from "../ui/parts.js";
import { html } from "../ui/view.js";
import { RESETS, editKey, editTeam } from "./key-forms.js";

export const isSpent = (line) => line.remaining_usd <= 0;

export function spentBudgets(budgets) {
  const spent = budgets.filter(isSpent).map(({ key }) => key);
  const text = `${some(spent)} ${spent.length > 1 ? "have spent their budgets" : "has spent its budget"}, so calls are refused. `;
  return spent.length > 0 && notice("bad", text, html`<a href="#keys">See the budgets</a>`);
}

export function usedBudget({ key, spent_usd, budget_usd }) {
  const used = budget_usd ? spent_usd / budget_usd : 1;
  const tone = used >= 1 ? "bad" : used >= 0.8 ? "warn" : "";
  return [`${dollars(spent_usd)} of ${dollars(budget_usd)}`, meter(used, `Budget used by ${key}`, tone)];
}

export function Budgets(data) {
  const { keys, teams, budgets, routing } = data;
  function actions(line) {
    const change = (action) => rowButton("Change", `the budget of ${line.key}`, action);
    const key = keys.find(({ name }) => name === line.key);
    const team = teams.find(({ name }) => `team:${name}` === line.key);
    if (key?.source === "dynamic") return change(() => editKey(data, key));
    if (team) return team.source === "dynamic" && change(() => editTeam(data, team));
    if (!routing.editable || key?.budget != null || (!key && line.key.startsWith("person:"))) return null;
    return [change(() => setCap([line.key], line)), routing.capped.includes(line.key) && rowButton("Remove", `the cap of ${line.key}`, () => removeCap(line))];
  }
  const columns = [
    ["Account", (line) => strong(line.key), "wide"],
    ["Spent", usedBudget, "wide"],
    ["Left", (line) => (isSpent(line) ? badge("Spent", "bad") : dollars(line.remaining_usd)), "number"],
    ["Resets (UTC)", (line) => (line.resets_on ? `${day(line.resets_on)} (${line.reset})` : "Never"), "number"],
    ["Actions", actions, "actions"],
  ];
  const uncapped = routing.agents.map((name) => `agent:${name}`).filter((name) => !routing.capped.includes(name));
  return html`
    <${Card} title="Budgets" actions=${routing.editable && uncapped.length > 0 && button("Cap an agent", () => setCap(uncapped))}>
      <${Table} columns=${columns} rows=${budgets} id=${(line) => line.key} whenEmpty="Nothing has a budget." />
    <//>`;
}

function setCap(accounts, line) {
  const submit = ({ account = line.key, budget, reset }) => call("PUT", path`/dash/api/budgets/${account}`, { budget: Number(budget), reset });
  open(html`
    <${Dialog} title=${line ? `The budget of ${line.key}` : "Cap an agent"} action="Save" submit=${submit}>
      ${!line && field("Agent", "account", { options: accounts.map((account) => [account, account.replace("agent:", "")]) })}
      ${field("Budget ($)", "budget", { value: line?.budget_usd, type: "number", min: 0, step: "any", required: true, width: "half" })}
      ${field("Budget resets", "reset", { value: line?.reset ?? "monthly", options: RESETS, width: "half" })}
    <//>`);
}

function removeCap({ key }) {
  confirm(`Remove the cap of ${key}?`, "Only a default budget, if there is one, will limit it.", "Remove", () =>
    call("DELETE", path`/dash/api/budgets/${key}`),
  );
}
