// Draws the embedded OpenAPI document, with a form beside each operation that sends it for real.
// Text only ever enters the page as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const spec = JSON.parse(byId("spec").textContent);
const DEEPEST_SCHEMA = 4;
/** The editors whose example is a chat. */
const chatEditors = [];

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

function resolve(schema = {}) {
  if (schema.$ref) return { ...resolve(spec.components.schemas[schema.$ref.split("/").pop()]), ...schema, $ref: null };
  const choices = (schema.oneOf ?? schema.anyOf ?? []).filter((choice) => choice.type !== "null");
  if (choices.length === 1) return { ...schema, ...resolve(choices[0]), oneOf: null, anyOf: null };
  if (!schema.allOf) return schema;
  const parts = schema.allOf.map(resolve);
  return {
    type: "object",
    properties: Object.assign({}, ...parts.map((part) => part.properties)),
    required: parts.flatMap((part) => part.required ?? []),
  };
}

function typeName(raw) {
  const schema = resolve(raw);
  const type = [schema.type].flat().find((name) => name !== "null");
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.oneOf) return schema.oneOf.map(typeName).join(" or ");
  return type === "array" ? `list of ${typeName(schema.items)}` : (type ?? "any");
}

function field(name, raw, required, description, depth = 0) {
  const schema = resolve(raw);
  const inner = depth < DEEPEST_SCHEMA ? fields(schema, depth + 1) : [];
  return el("div", { className: "row" },
    el("code", {}, name),
    el("span", { className: "type" }, typeName(schema)),
    required && el("span", { className: "required" }, "required"),
    el("p", {}, prose(description ?? schema.description)),
    inner.length && el("details", {}, el("summary", {}, "Fields"), inner));
}

function fields(raw, depth = 0) {
  const outer = resolve(raw);
  const schema = outer.items ? resolve(outer.items) : outer;
  const isRequired = (name) => schema.required?.includes(name) ?? false;
  return Object.entries(schema.properties ?? {})
    .sort(([one], [other]) => isRequired(other) - isRequired(one))
    .map(([name, property]) => field(name, property, isRequired(name), null, depth));
}

function example(raw) {
  const schema = resolve(raw);
  const given = schema.examples?.[0] ?? schema.example ?? schema.enum?.[0];
  if (given !== undefined) return given;
  if (schema.properties) {
    return Object.fromEntries((schema.required ?? []).map((name) => [name, example(schema.properties[name])]));
  }
  return { array: [], object: {}, boolean: false, integer: 0, number: 0 }[[schema.type].flat()[0]] ?? "";
}

const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

async function show(response, pane) {
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("audio/")) {
    pane.append(el("audio", { controls: true, src: URL.createObjectURL(await response.blob()) }));
    return;
  }
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece; reader && !(piece = await reader.read()).done;) pane.append(piece.value);
  if (type.includes("json") && pane.textContent) {
    pane.textContent = JSON.stringify(JSON.parse(pane.textContent), null, 2);
  }
}

function tryOut({ method, path, parameters = [], requestBody }) {
  const [type, content] = Object.entries(requestBody?.content ?? {})[0] ?? [];
  const isForm = type === "multipart/form-data";
  const inputs = parameters.map((parameter) => [parameter, el("input", { required: parameter.in === "path" })]);
  const parts = Object.entries(isForm ? resolve(content.schema).properties : {}).map(([name, schema]) =>
    el("input", { name, type: schema.format === "binary" ? "file" : "text" }));
  const text = content && !isForm && JSON.stringify(content.example ?? example(content.schema), null, 2);
  const editor = text && el("textarea", { value: text, rows: text.split("\n").length + 1, spellcheck: false });
  if (editor && /\/(completions|messages|count_tokens|responses)$/.test(path)) chatEditors.push(editor);
  const [status, pane] = [el("output"), el("pre")];
  const filled = () => parts.filter((part) => part.value);
  let running;

  function address() {
    const query = new URLSearchParams();
    let target = path;
    for (const [parameter, { value }] of inputs) {
      if (parameter.in === "path") target = target.replace(`{${parameter.name}}`, encodeURIComponent(value));
      else if (value) query.set(parameter.name, value);
    }
    return byId("server").value.replace(/\/$/, "") + target + (query.size ? `?${query}` : "");
  }

  async function send(event) {
    event.preventDefault();
    running?.abort();
    const { signal } = (running = new AbortController());
    const headers = editor ? { "content-type": type } : {};
    if (byId("token").value) headers.authorization = `Bearer ${byId("token").value}`;
    const body = isForm ? new FormData() : editor?.value;
    for (const part of filled()) body.append(part.name, part.files?.[0] ?? part.value);
    const started = performance.now();
    Object.assign(status, { className: "", value: "Waiting…" });
    pane.replaceChildren();
    try {
      const response = await fetch(address(), { method: method.toUpperCase(), headers, body, signal });
      const value = `${response.status} ${response.statusText} in ${Math.round(performance.now() - started)} ms`;
      Object.assign(status, { className: response.ok ? "good" : "bad", value });
      await show(response, pane);
    } catch (error) {
      if (signal !== running.signal) return;
      Object.assign(status, { className: "bad", value: signal.aborted ? "Stopped" : error.message });
    }
  }

  function curl() {
    status.value = "";
    pane.textContent = [
      `curl -X ${method.toUpperCase()} ${shellWord(address())}`,
      byId("token").value && '-H "Authorization: Bearer $KEY"',
      editor && `-H 'Content-Type: ${type}' -d ${shellWord(editor.value)}`,
      ...filled().map((part) => `-F ${shellWord(`${part.name}=${part.files ? `@${part.files[0].name}` : part.value}`)}`),
    ].filter(Boolean).join(" \\\n  ");
  }

  return el("form", { onsubmit: send },
    inputs.map(([parameter, input]) => el("label", {}, parameter.name, input)),
    parts.map((part) => el("label", {}, part.name, part)),
    editor && el("label", {}, "Body", editor),
    el("div", {},
      el("button", { type: "submit" }, "Send"),
      el("button", { type: "button", onclick: () => running?.abort() }, "Stop"),
      el("button", { type: "button", onclick: curl }, "Show as curl")),
    status, pane);
}

const badge = (method) => el("span", { className: `method ${method}` }, method);
const schemaOf = (message) => Object.values(message?.content ?? {})[0]?.schema;

function describe(operation) {
  const { id, method, path, summary, description, parameters = [], requestBody, responses = {} } = operation;
  const body = fields(schemaOf(requestBody));
  return el("section", { id },
    el("div", {},
      el("h2", {}, (summary ?? path).replace(/\.$/, "")),
      el("code", { className: "route" }, badge(method), " ", path),
      el("p", {}, prose(description)),
      parameters.length && el("h3", {}, "Parameters"),
      parameters.map((one) => field(one.name, one.schema, one.required, one.description)),
      body.length && el("h3", {}, "Body"),
      body,
      el("h3", {}, "Responses"),
      Object.entries(responses).map(([code, response]) => {
        const inner = fields(schemaOf(response), 1);
        return el("div", { className: "row" },
          el("code", { className: code.startsWith("2") ? "good" : "bad" }, code), " ", prose(response.description),
          inner.length && el("details", {}, el("summary", {}, "Fields"), inner));
      })),
    tryOut(operation));
}

const paths = Object.entries(spec.paths).sort(([one], [other]) => other.startsWith("/v1") - one.startsWith("/v1"));
const operations = paths.flatMap(([path, item]) =>
  ["get", "post", "put", "patch", "delete"].filter((method) => item[method]).map((method) =>
    ({ ...item[method], method, path, id: method + path.replace(/\W+/g, "-"), tag: item[method].tags?.[0] ?? "Other" })));
const tags = new Set([...(spec.tags ?? []).map((tag) => tag.name), ...operations.map((operation) => operation.tag)]);
const entries = [];

for (const tag of tags) {
  byId("contents").append(el("h3", {}, tag));
  for (const operation of operations.filter((one) => one.tag === tag)) {
    const link = el("a", { href: `#${operation.id}` }, badge(operation.method), operation.path);
    const section = describe(operation);
    byId("contents").append(link);
    byId("operations").append(section);
    entries.push({ link, section, words: `${operation.method} ${operation.path} ${operation.summary}`.toLowerCase() });
  }
}

byId("title").append(`${spec.info.title} ${spec.info.version}`);
byId("about").append(...prose(spec.info.description));
byId("server").value = location.protocol.startsWith("http") ? location.origin : "http://127.0.0.1:5635";

/** Puts a model that this gateway serves into each example that names one that it does not. */
async function offerServedModel() {
  const headers = byId("token").value ? { authorization: `Bearer ${byId("token").value}` } : {};
  const listing = await fetch(`${byId("server").value.replace(/\/$/, "")}/v1/models`, { headers }).then((it) => it.json()).catch(() => null);
  const served = listing?.data?.map(({ id }) => id) ?? [];
  const chat = served.find((id) => !/embed|minilm|whisper|tts|transcribe|image|dall-e|moderation/i.test(id));
  for (const editor of chat ? chatEditors : []) {
    const isServed = (quoted) => served.some((id) => JSON.stringify(id) === quoted);
    editor.value = editor.value.replace(/(?<="model": )"[^"]*"/, (quoted) => (isServed(quoted) ? quoted : JSON.stringify(chat)));
  }
}

byId("token").onchange = byId("server").onchange = offerServedModel;
if (location.protocol.startsWith("http")) offerServedModel();
byId("filter").oninput = ({ target }) => {
  for (const { link, section, words } of entries) link.hidden = section.hidden = !words.includes(target.value.toLowerCase());
};
