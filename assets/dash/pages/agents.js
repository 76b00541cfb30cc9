// The daemon's agents, open conversations and delegated tasks.

import { get } from "../api.js";
import { brief, compact, dollars, lastDays } from "../format.js";
import { useData } from "../ui/data.js";
import { stopped } from "../ui/owner.js";
import { Card, Page, Table, badge, muted, note, strong } from "../ui/parts.js";
import { html } from "../ui/view.js";
import { isSpent, spentBudgets, usedBudget } from "./budgets.js";

const TASK_TONES = new Map([["in progress", "good"], ["blocked", "warn"], ["failed", "bad"]]);

const activity = (working) => (working ? badge("Working", "good") : badge("Idle"));

const SESSION = [
  ["Conversation", ({ id, title, sender }) => [html`<a href="#chat/${id}">${title || "Untitled"}</a>`, note(`with ${sender}`)], "wide"],
  ["Agent", (session) => session.agent],
  ["State", (session) => (session.asks ? badge("Needs you", "warn") : activity(session.working))],
  ["Messages", (session) => session.messages, "number"],
];

const TASK = [
  ["Task", (task) => [brief(task.message), note(task.error, "bad")], "wide"],
  ["Agent", (task) => task.agent],
  ["State", (task) => badge(task.state, TASK_TONES.get(task.state))],
];

const load = () => Promise.all(["/dash/api/agents", `/v1/usage?by=key&since=${lastDays(1)[0]}`, "/v1/budget"].map(get));

export function Agents() {
  const { data, error } = useData(load);
  return html`<${Page} title="Agents" error=${error}>${data && (data[0] ? cards(...data) : stopped())}<//>`;
}

function cards(daemon, usage, budgets) {
  const of = (lines, agent) => lines.find(({ key }) => key === `agent:${agent.name}`);
  const today = (agent) => of(usage, agent) ?? { prompt_tokens: 0, completion_tokens: 0, cost_usd: 0 };
  function state(agent) {
    if (of(budgets, agent) && isSpent(of(budgets, agent))) return badge("At its cap", "bad");
    return activity(daemon.sessions.some((session) => session.agent === agent.name && session.working));
  }
  const columns = [
    ["Agent", (agent) => [strong(agent.name), note(agent.description)], "wide"],
    ["Model", (agent) => agent.model || daemon.active_model || "–", "wide"],
    ["State", state],
    ["Tokens today (UTC)", (agent) => compact(today(agent).prompt_tokens + today(agent).completion_tokens), "number"],
    ["Spend today (UTC)", (agent) => dollars(today(agent).cost_usd), "number"],
    ["Budget", (agent) => (of(budgets, agent) ? usedBudget(of(budgets, agent)) : muted("No cap")), "wide"],
  ];
  const byId = ({ id }) => id;
  return html`
    ${spentBudgets(budgets.filter(({ key }) => key.startsWith("agent:")))}
    <${Card} title="All agents" actions=${badge("Daemon running", "good")}><${Table} columns=${columns} rows=${daemon.agents} /><//>
    <${Card} title="Open conversations"><${Table} columns=${SESSION} rows=${daemon.sessions} id=${byId} whenEmpty="None is open." /><//>
    ${daemon.tasks.length > 0 && html`<${Card} title="Delegated tasks"><${Table} columns=${TASK} rows=${daemon.tasks} id=${byId} /><//>`}`;
}
