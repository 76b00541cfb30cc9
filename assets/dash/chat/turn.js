// The parts of a turn: prompts, replies, thoughts, tool calls and the ending.

import { brief, duration, price, visible, whole } from "../format.js";
import { Markdown, patch } from "../ui/markdown.js";
import { note, notice, prose } from "../ui/parts.js";
import { html, useMemo, useState } from "../ui/view.js";
import { summaryOf } from "./transcript.js";

/** The arguments that say most about a call, in order of preference. */
const TELLING = ["command", "pattern", "path", "query", "url", "name", "prompt", "action"];
const LONGEST_OUTPUT = 20_000;

/** `running` is the turn that runs now, and `sender` whose conversation it is. */
export function Item({ item, running, sender }) {
  switch (item.type) {
    case "prompt":
      return prompt(item, sender);
    case "text":
      return html`<div class="reply"><${Markdown} text=${item.text} /></div>`;
    case "thinking":
      return html`<details class="thought"><summary>Thinking</summary><p class="plain">${item.text}</p></details>`;
    case "call":
      return html`<${Call} call=${item} isRunning=${!item.result && running !== null && item.turn === running} />`;
    case "notice":
      return html`<p class="remark">${item.text}</p>`;
    default:
      return ending(item);
  }
}

export function prompt({ text, state, speaker, job }, sender) {
  const from = job ? `Job ${job}` : speaker !== sender && speaker;
  const remarks = [from, { waiting: "Waiting for the agent's next step", steered: "Sent while it worked" }[state]];
  return html`<div class="prompt ${state}"><p class="plain">${text || "(an attachment)"}</p>${note(remarks.filter(Boolean).join(" · "))}</div>`;
}

function parsed(text) {
  try {
    return Object(JSON.parse(text));
  } catch {
    return { arguments: text };
  }
}

function Call({ call, isRunning }) {
  const { name, result } = call;
  const given = useMemo(() => parsed(call.arguments), [call.arguments]);
  const change = !result?.failed && (result?.patch ?? call.patch);
  const [opened, setOpened] = useState(null);
  const isOpen = opened ?? Boolean(result && (change || result.failed));
  const body = useMemo(() => isOpen && details(given, change, result), [isOpen, given, change, result]);
  const subject = TELLING.map((key) => given[key]).find((value) => typeof value === "string") ?? "";
  const [mark, state] = isRunning ? ["●", "running"] : !result ? ["–", "stopped"] : result.failed ? ["✗", "failed"] : ["✓", "done"];

  function onClick(event) {
    event.preventDefault();
    setOpened(!isOpen);
  }
  return html`
    <details class="call ${state}" open=${isOpen}>
      <summary onClick=${onClick}>
        <span class="mark" role="img" aria-label=${state}>${mark}</span>
        <b>${name}</b><code>${visible(brief(subject, 200))}</code>${note(result?.ms && duration(result.ms))}
      </summary>
      ${body}
    </details>`;
}

function details(given, change, result) {
  if (change) return patch(change);
  const block = (text) => html`<pre tabindex="0">${visible(brief(text, LONGEST_OUTPUT))}</pre>`;
  return [block(typeof given.command === "string" ? `$ ${given.command}` : JSON.stringify(given, null, 2)), result?.output && block(result.output)];
}

function ending({ turn, error, cancelled, paused }) {
  const { model, usage, cost_usd } = summaryOf(turn) ?? {};
  const tokens = usage?.total_tokens > 0 && `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`;
  const parts = [cancelled && "Stopped", tokens && model, tokens, tokens && (cost_usd === null ? "no price" : price(cost_usd))];
  const failure = error && !cancelled && notice(paused ? "warn" : "bad", prose(error));
  return html`<div class="ending">${failure}${note(parts.filter(Boolean).join(" · "))}</div>`;
}
