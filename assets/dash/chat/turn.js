// The parts of a turn: prompts, replies, thoughts, tool calls and the ending.

import { brief, duration, price, visible, whole } from "../format.js";
import { Markdown, patch } from "../ui/markdown.js";
import { note, notice, prose } from "../ui/parts.js";
import { html, useMemo, useState } from "../ui/view.js";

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

export function prompt({ text, files = [], state, speaker, job }, sender) {
  const from = job ? `Job ${job}` : speaker !== sender && speaker;
  const remarks = [from, files.length > 0 && `Attached: ${files.join(", ")}`, { waiting: "Waiting for the agent's next step", steered: "Sent while it worked" }[state]];
  return html`<div class="prompt ${state}">${text && html`<p class="plain">${text}</p>`}${note(remarks.filter(Boolean).join(" · "))}</div>`;
}

/** A call's arguments, and the text that shows them. They may be broken, or nested too deeply to indent. */
function parsed(text) {
  try {
    const given = Object(JSON.parse(text));
    if (typeof given.command === "string") return [given, `$ ${given.command}`];
    return [given, text.length > LONGEST_OUTPUT ? text : JSON.stringify(given, null, 2)];
  } catch {
    return [{}, text];
  }
}

function Call({ call, isRunning }) {
  const { name, result, todo } = call;
  const [given, shown] = useMemo(() => parsed(call.arguments), [call.arguments]);
  const change = !result?.failed && (result?.patch ?? call.patch);
  const [opened, setOpened] = useState(null);
  const isOpen = opened ?? Boolean(result && (change || todo || result.failed));
  const body = useMemo(() => isOpen && (todo && !result?.failed ? block(todo.text) : details(shown, change, result)), [isOpen, shown, change, result]);
  const subject = todo?.progress ?? TELLING.map((key) => given[key]).find((value) => typeof value === "string") ?? "";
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

const block = (text) => html`<pre tabindex="0">${visible(brief(text, LONGEST_OUTPUT))}</pre>`;

function details(shown, change, result) {
  if (change) return patch(change);
  return [block(shown), result?.output && block(result.output)];
}

function ending({ error, cancelled, paused, model, usage, cost_usd }) {
  const tokens = usage?.total_tokens > 0 && `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`;
  const parts = [cancelled && "Stopped", tokens && model, tokens, tokens && (cost_usd === null ? "no price" : price(cost_usd))];
  const failure = error && !cancelled && notice(paused ? "warn" : "bad", prose(error));
  return html`<div class="ending">${failure}${note(parts.filter(Boolean).join(" · "))}</div>`;
}
