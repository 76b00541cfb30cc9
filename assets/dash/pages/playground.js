// One prompt to two models side by side, and the same call as code.

import { batches, get, path, send } from "../api.js";
import { duration, price, whole } from "../format.js";
import { useData } from "../ui/data.js";
import { field, number, valuesOf } from "../ui/form.js";
import { Markdown, codeBlock } from "../ui/markdown.js";
import { Card, Page, badge, button, choice, empty, facts, problem } from "../ui/parts.js";
import { html, useEffect, useRef, useState } from "../ui/view.js";
import { noPrice } from "./models.js";

function bodyOf(model, { system, prompt, temperature, max_tokens }) {
  const messages = [system && { role: "system", content: system }, { role: "user", content: prompt }].filter(Boolean);
  return { model, messages, temperature: number(temperature) ?? undefined, max_completion_tokens: number(max_tokens) ?? undefined };
}

export function Playground({ subject }) {
  const { data: routing, error } = useData(() => get("/dash/api/routing"), [], 0);
  const [run, setRun] = useState(null);
  const [ended, setEnded] = useState([]);
  const [language, setLanguage] = useState("curl");
  // On a phone the answers are below the form, out of sight.
  const answers = useRef();
  useEffect(() => void answers.current?.firstChild.scrollIntoView({ block: "nearest" }), [run]);
  function onSubmit(event) {
    event.preventDefault();
    const values = valuesOf(event.currentTarget);
    run?.stop.abort();
    setRun({ at: performance.now(), stop: new AbortController(), bodies: [values.first, values.second].filter(Boolean).map((it) => bodyOf(it, values)) });
  }
  const onKeyDown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.requestSubmit();
  const models = routing && [...routing.models.map(({ name }) => name), ...Object.keys(routing.aliases)];
  const first = subject || models?.[0];
  return html`
    <${Page} title="Playground" error=${error}>
      ${routing && html`
        <form class="card fields padded" onSubmit=${onSubmit} onKeyDown=${onKeyDown}>
          ${field("Model", "first", { value: first, list: "models", required: true, width: "half" })}
          ${field("Second model", "second", { list: "models", placeholder: "To compare it with", width: "half" })}
          <datalist id="models">${models.map((name) => html`<option value=${name} />`)}</datalist>
          ${field("Prompt", "prompt", { rows: 4, required: true })}
          ${field("System prompt", "system", { width: "third", placeholder: "None" })}
          ${field("Temperature", "temperature", { type: "number", min: 0, max: 2, step: "any", width: "third", placeholder: "Default" })}
          ${field("Max tokens", "max_tokens", { type: "number", min: 1, width: "third", placeholder: "Default" })}
          <div class="bar">
            <small>These are real calls, counted under dashboard:playground.</small>
            ${run?.bodies.some((body) => !ended.includes(body)) && button("Stop", () => run.stop.abort())}<button class="primary">Run</button>
          </div>
        </form>`}
      ${run && html`
        <div class="pair" ref=${answers}>${run.bodies.map((body, at) => html`<${Answer} key="${run.at} ${at}" body=${body} signal=${run.stop.signal}
          onEnd=${() => setEnded((bodies) => [body, bodies[0]])} />`)}</div>
        <${Card} title="As code" actions=${choice("Language", language, [["curl"], ["Python"]], setLanguage)}>
          <div class="pair padded">${run.bodies.map((body) => codeBlock((language === "curl" ? curl : python)(body, routing.requires_keys), language))}</div>
        <//>`}
    <//>`;
}

async function ask(body, signal, update) {
  let [text, thought, id] = ["", ""];
  try {
    const response = await send("POST", "/dash/api/playground", { ...body, stream: true }, { signal, relayed: true });
    id = response.headers.get("x-request-id");
    for await (const chunks of batches(response)) {
      for (const { choices, error } of chunks) {
        if (error) throw new Error(error.message);
        text += choices?.[0]?.delta?.content ?? "";
        thought += choices?.[0]?.delta?.reasoning_content ?? "";
      }
      update({ text, thought });
    }
  } catch (error) {
    id ??= error.requestId;
    update(signal.aborted ? { stopped: true } : { error });
  }
  update({ ended: true, request: id && (await get(path`/dash/api/requests/${id}`).catch(() => null)) });
}

function Answer({ body, signal, onEnd }) {
  const [{ text, thought, error, ended, stopped, request }, setState] = useState({});
  useEffect(() => {
    const left = new AbortController();
    ask(body, AbortSignal.any([signal, left.signal]), (news) => setState((old) => ({ ...old, ...news }))).then(() => left.signal.aborted || onEnd());
    return () => left.abort();
  }, []);
  const state = stopped ? badge("Stopped") : !ended && badge("Working", "good");
  const link = request && html`<a href="#request/${request.line.request_id}">Details</a>`;
  return html`
    <${Card} title=${body.model} actions=${[state, link]}>
      ${request && figures(request)}
      <div class="padded stack ruled">
        ${thought && html`<details class="thought"><summary>Thinking</summary><p class="plain">${thought}</p></details>`}
        ${text ? html`<${Markdown} text=${text} />` : !error && empty(ended ? "No text." : "Waiting for the first token…")}
        ${problem(error)}
      </div>
    <//>`;
}

function figures({ line, priced }) {
  const cost = priced || line.cost_usd ? price(line.cost_usd) : noPrice(line.model);
  return html`
    <div class="in-a-row">
      ${facts([
        ["Time", duration(line.latency_ms)],
        ["First token", line.first_token_ms !== null && duration(line.first_token_ms)],
        ["Tokens in / out", `${whole(line.prompt_tokens)} / ${whole(line.completion_tokens)}`],
        ["Cost", cost],
      ])}
    </div>`;
}

const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

function curl(body, needsKey) {
  const key = needsKey && '-H "Authorization: Bearer $CRABTALK_API_KEY"';
  const parts = [`curl ${location.origin}/v1/chat/completions`, key, "-H 'Content-Type: application/json'", `-d ${shellWord(JSON.stringify(body, null, 2))}`];
  return parts.filter(Boolean).join(" \\\n  ");
}

/** Strings, numbers, lists and objects are written alike in JSON and in Python. */
function python(body, needsKey) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  return [
    ...(needsKey ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url="${location.origin}/v1", api_key=${needsKey ? 'os.environ["CRABTALK_API_KEY"]' : '"unused"'})`,
    "reply = client.chat.completions.create(",
    ...given.map(([name, value]) => `    ${name}=${JSON.stringify(value)},`),
    ")",
    "print(reply.choices[0].message.content)",
  ].join("\n");
}
