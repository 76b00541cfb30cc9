// Who talks to the agents, and in which groups.

import { get, path } from "../api.js";
import { useData } from "../ui/data.js";
import { ownerPage } from "../ui/owner.js";
import { Card, Page, Table, badge, code, muted, note, strong } from "../ui/parts.js";
import { html } from "../ui/view.js";
import { usedBudget } from "./budgets.js";

const memories = (name, isOwner) =>
  html`<a class="button quiet" href=${path`#memories/${isOwner ? "" : name}`} aria-label="Memories of ${name}">Memories</a>`;

const GROUP = [["Group", strong, "wide"], ["Actions", (name) => memories(name), "actions"]];

function columns(budgets) {
  const budget = ({ name, listed }) => listed && budgets.find(({ key }) => key === `person:${name}`);
  return [
    ["Person", ({ name, listed }) => [strong(name), note(!listed && "Not named in the config")], "wide"],
    ["Role", ({ owner }) => (owner ? badge("Owner", "good") : badge("Guest"))],
    ["Accounts", ({ accounts }) => accounts.map((account) => html`<div>${code(account)}</div>`), "wide"],
    ["Budget", (person) => (budget(person) ? usedBudget(budget(person)) : muted("None")), "wide"],
    ["Actions", ({ name, owner }) => memories(name, owner), "actions"],
  ];
}

export const People = ownerPage("People", () => {
  const { data: [known, budgets] = [], error } = useData(() => Promise.all(["/dash/api/people", "/v1/budget"].map(get)), [], 5000);
  return html`
    <${Page} title="People" error=${error}>
      ${known && html`
        <${Card} title="Everyone" actions=${note(["Names, linked accounts and budgets are set under ", code("[people]"), "."])}>
          <${Table} columns=${columns(budgets)} rows=${known.people} id=${(it) => `${it.listed} ${it.name}`} />
        <//>
        ${known.groups.length > 0 && html`<${Card} title="Groups"><${Table} columns=${GROUP} rows=${known.groups} id=${(name) => name} /><//>`}`}
    <//>`;
}, { needsDaemon: false });
