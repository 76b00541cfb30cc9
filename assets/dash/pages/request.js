// One request: its attempts, what was adjusted, and what the caches did.

import { get, path } from "../api.js";
import { dollars, duration, moment, names, percent, price, whole } from "../format.js";
import { useData } from "../ui/data.js";
import { Card, Page, Table, badge, code, facts, figure, note, notice, prose } from "../ui/parts.js";
import { html } from "../ui/view.js";
import { noPrice } from "./models.js";
import { statusBadge } from "./tail.js";

/** The shortest time for which providers keep a prompt. */
const CACHE_SECONDS = 300;

export function Request({ subject }) {
  const { data, error } = useData(() => get(path`/dash/api/requests/${subject}`), [subject], 0);
  const shown = data?.line.request_id === subject.trim() && data;
  return html`<${Page} title="Request" actions=${code(subject)} error=${error}>${shown && details(shown)}<//>`;
}

function details(request) {
  const { line, labels, detail } = request;
  const about = line.estimated ? "~" : "";
  const failedCost = request.failed_attempts_usd > 0 && `and ${price(request.failed_attempts_usd)} for failed attempts`;
  const reasoning = request.reasoning_tokens > 0 && `${whole(request.reasoning_tokens)} of them reasoning`;
  return html`
    ${line.error && notice("bad", prose(line.error))}
    <div class="figures">
      ${figure("Status", line.status, moment(line.timestamp))}
      ${figure("Latency", duration(line.latency_ms), line.first_token_ms !== null && `first token after ${duration(line.first_token_ms)}`)}
      ${figure("Tokens in / out", `${about}${whole(line.prompt_tokens)} / ${whole(line.completion_tokens)}`, reasoning)}
      ${figure("Cost", request.priced || line.cost_usd ? about + price(line.cost_usd) : noPrice(line.model), failedCost)}
    </div>
    <div class="pair">
      <${Card} title="Call">
        ${facts([
          ["Key", line.key],
          ["Team", labels.team],
          ["End user", labels.user],
          ["Tags", labels.tags?.replaceAll(",", ", ")],
          ["Route", code(line.route)],
          ["Model", line.model],
          ["Provider", line.provider],
          ["Adjusted", line.route !== "agent" && adjusted(detail.adjusted)],
        ])}
      <//>
      <${Card} title="Cache">${cache(request)}<//>
    </div>
    <${Card} title="Attempts">
      <${Table} columns=${ATTEMPT} rows=${attempts(line, detail)} id=${(it) => it.number} whenEmpty="No provider was called." />
    <//>`;
}

const adjusted = (list) =>
  list ? [names(list).map((name) => [badge(name, "warn"), " "]), note("These did not reach the model as they were sent.")] : "Nothing";

const ATTEMPT = [
  ["Attempt", (it) => it.number, "tight"],
  ["Status", (it) => statusBadge(it.status), "tight"],
  ["Provider", (it) => it.provider],
  ["Model", (it) => [it.model, note(it.error && prose(it.error))], "wide"],
  ["Time", (it) => (it.latency_ms === undefined ? "–" : duration(it.latency_ms)), "number"],
];

function attempts(line, { failed_attempts: failed = [] }) {
  const all = failed.map((attempt, at) => ({ ...attempt, number: at + 1 }));
  // After retries, the request's own latency includes their pauses.
  const last = { ...line, number: line.retries + 1, latency_ms: line.retries ? undefined : line.latency_ms };
  return line.provider && failed.length <= line.retries ? [...all, last] : all;
}

function cache({ line, detail, cache_read_tokens: read, cache_write_tokens: written, cache_savings_usd: saved }) {
  if (line.cached) return facts([["Reply cache", "Hit: the gateway answered by itself, for nothing."]]);
  return facts([
    ["Read from the provider's cache", `${whole(read)} tokens (${percent(read / line.prompt_tokens || 0)} of the prompt)`],
    ["Written to it", `${whole(written)} tokens`],
    ["Saved", dollars(saved)],
    ["Since the conversation's last call", detail.prompt && change(detail.prompt, read)],
  ]);
}

function change({ changed, provider, model, name, number, idle_seconds }, read) {
  if (changed === "nothing") {
    if (read) return "The prompt only grew at its end.";
    return idle_seconds >= CACHE_SECONDS
      ? `Nothing changed, but ${duration(idle_seconds * 1000)} passed, and a provider may keep a prompt for only five minutes.`
      : "Nothing changed. The provider does not cache or report it, or the prompt is too short for its cache.";
  }
  return {
    first: "There was none since the daemon started.",
    deployment: `That call went to ${model} at ${provider}, which has a cache of its own.`,
    thinking: "Thinking was switched on or off.",
    tool: ["The tools changed, starting with ", code(name), ". They come first, so the whole prompt was read again."],
    instructions: "The instructions changed: the agent's prompt, its working folder, its skills or its members.",
    project: "The project's guide (AGENTS.md) changed, so all after it was read again.",
    memory: "The memory overview (MEMORY.md) changed, so all after it was read again.",
    message: `Message ${number} changed, as it does after a compaction, an undo, or an edit to a memory that it recalled.`,
  }[changed];
}
