// The daemon's agents, conversations, delegated tasks and scheduled jobs.

import { get } from "./api.js";
import { sum } from "./chart.js";
import { badge, card, code, empty, h, heading, live, note, table } from "./dom.js";
import { compact, dollars, moment } from "./format.js";

const TASK_TONES = new Map([["in progress", "good"], ["blocked", "warn"], ["failed", "bad"]]);

export async function agents(root, signal) {
  const today = () => new Date().toISOString().slice(0, 10);
  const load = () => Promise.all([get("/dash/api/agents"), get(`/v1/usage?since=${today()}`)]);
  root.append(heading("Agents"));
  await live(root, signal, { load, draw, every: 2000 });
}

const brief = (text) => ([...text].length > 160 ? `${[...text].slice(0, 160).join("")}…` : text);
const activity = (working) => (working ? badge("Working", "good") : badge("Idle"));

function draw([daemon, usage]) {
  if (!daemon) return card("Daemon", badge("Not running"), empty("Start it with ", code("crabtalk --start"), " to see agents and their jobs."));
  const used = (agent, count) => sum(usage.filter((line) => line.key === `agent:${agent.name}`).map(count));
  const agentColumns = [
    ["Agent", (agent) => [h("strong", {}, agent.name), note(agent.description)], "wide"],
    ["Model", (agent) => agent.model || daemon.active_model || "–", "wide"],
    ["State", (agent) => activity(daemon.sessions.some((session) => session.agent === agent.name && session.working))],
    ["Tokens today", (agent) => compact(used(agent, (line) => line.prompt_tokens + line.completion_tokens)), "number"],
    ["Spend today", (agent) => dollars(used(agent, (line) => line.cost_usd)), "number"],
  ];
  const sessionColumns = [
    ["Conversation", (session) => [session.title || "Untitled", note(`#${session.id} with ${session.sender}`)], "wide"],
    ["Agent", (session) => session.agent],
    ["State", (session) => activity(session.working)],
    ["Messages", (session) => session.messages, "number"],
  ];
  const taskColumns = [
    ["Task", (task) => [brief(task.message), note(task.error, "bad")], "wide"],
    ["Agent", (task) => task.agent],
    ["State", (task) => badge(task.state, TASK_TONES.get(task.state))],
  ];
  const undelivered = (job) => job.undelivered > 0 && badge(`${job.undelivered} undelivered`, "warn");
  const jobColumns = [
    ["Job", (job) => [brief(job.prompt) || `/${job.skill}`, note(`#${job.id} for ${job.agent}`)], "wide"],
    ["Schedule", (job) => [code(job.schedule), note([job.zone, job.once && "once"].filter(Boolean).join(", "))]],
    ["Next run", (job) => moment(job.next_run) || "–"],
    ["Last run", (job) => [moment(job.last_run) || "–", note(brief(job.last_outcome)), undelivered(job)]],
  ];
  return [
    card("All agents", badge("Daemon running", "good"), table(agentColumns, daemon.agents)),
    card("Open conversations", [], table(sessionColumns, daemon.sessions, "None is open.")),
    daemon.tasks.length > 0 && card("Delegated tasks", [], table(taskColumns, daemon.tasks)),
    card("Scheduled jobs", [], table(jobColumns, daemon.crons, ["None. Ask an agent for one, or run ", code("crabtalk cron add"), "."])),
  ];
}
