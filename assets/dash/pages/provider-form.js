// Adding, testing and editing a provider.

import { Refusal, call, path } from "../api.js";
import { names, plural } from "../format.js";
import { Dialog, changes, field, number } from "../ui/form.js";
import { html, useState } from "../ui/view.js";
import { announce } from "./models.js";

const KINDS = ["openai", "anthropic", "google", "azure", "bedrock", "vertex", "ollama", "llama_cpp"];
const DEFAULTS = { weight: 1, max_retries: 2, timeout: 600, models: [] };

/** `saved` is null for a new one. */
export function ProviderForm({ routing, saved }) {
  const old = saved ?? DEFAULTS;
  const [preset, setPreset] = useState(null);
  const [kind, setKind] = useState(old.kind ?? KINDS[0]);
  const intoConfig = saved ? saved.source === "config" : routing.editable;

  // Only what was changed is sent, so that the file keeps its comments and its ${VARIABLES}.
  function patch({ name, preset, ...values }) {
    const given = Object.entries(values).map(([key, value]) => [key, value || (key.endsWith("_key") ? undefined : null)]);
    const numbers = ["weight", "max_retries", "timeout"].map((key) => [key, number(values[key])]);
    return { name, ...changes(old, { ...Object.fromEntries([...given, ...numbers]), models: names(values.models) }) };
  }

  const probe = (values, signal) => call("POST", path`/dash/api/probe/${saved?.name}`, patch(values), { signal });

  async function test(values, signal, form) {
    const { models } = await probe(values, signal);
    if (!models) return ["", "Not tested: this kind has no list of models to ask for. Save it, and try a model in the playground."];
    form.elements.models.value ||= models.join(", ");
    return ["good", `It answers, and lists ${plural(models.length, "model")}.`];
  }

  async function withModels(values, signal) {
    if (names(values.models).length || values.kind === "llama_cpp") return values;
    const { models } = await probe(values, signal);
    if (!models) throw new Refusal("this kind has no list of models to ask for: name them");
    return { ...values, models: models.join(",") };
  }

  async function submit(values) {
    const outcome = saved
      ? await call("PATCH", path`/dash/api/providers/${saved.name}`, { ...patch(values), models_before: saved.models })
      : await call("POST", intoConfig ? "/dash/api/providers" : "/v1/admin/providers", patch(values));
    announce(`Saved ${values.name}.`, outcome);
  }

  function applyPreset({ target }) {
    const chosen = routing.presets.find(({ name }) => name === target.value) ?? { name: "", kind: KINDS[0], base_url: "" };
    for (const name of ["name", "kind", "base_url"]) target.form.elements[name].value = chosen[name];
    setPreset(chosen);
    setKind(chosen.kind);
  }

  const text = (label, name, more) => field(label, name, { value: old[name], ...more });
  const secret = (label, name, more) =>
    field(label, name, { type: "password", autocomplete: "new-password", placeholder: old[name] && `${old[name]} (unchanged)`, ...more });
  const count = (label, name, min) => text(label, name, { type: "number", min, required: true, width: "third" });
  const presets = [["", "Another provider"], ...routing.presets.map(({ name }) => [name])];
  const keyPage = preset?.key_page && { placeholder: `Get one at ${preset.key_page}` };
  const ownFields = {
    azure: [text("API version", "api_version")],
    bedrock: [
      text("Region", "region", { width: "half" }),
      text("AWS profile", "profile", { width: "half" }),
      secret("Access key", "access_key", { width: "half" }),
      secret("Secret key", "secret_key", { width: "half" }),
    ],
    vertex: [text("Region", "region", { width: "half" }), text("Project", "project", { width: "half" })],
    llama_cpp: [text("Model file", "model_path")],
  };
  return html`
    <${Dialog} title=${saved ? `Edit ${saved.name}` : "Add a provider"} action="Save" prepare=${withModels} submit=${submit} extra=${{ text: "Test", run: test }}>
      ${!saved && field("Preset", "preset", { options: presets, onChange: applyPreset })}
      ${text("Name", "name", { required: true, readonly: Boolean(saved), width: "half" })}
      ${text("Kind", "kind", { options: KINDS.map((kind) => [kind]), width: "half", onChange: ({ target }) => setKind(target.value) })}
      ${text("Base URL", "base_url", { required: Boolean(preset?.own_url), placeholder: preset?.own_url ?? "The usual one for its kind" })}
      ${secret("API key", "api_key", { hint: intoConfig && "Saved in config.toml. ${NAME} reads an environment variable.", ...keyPage })}
      ${ownFields[kind]}
      ${field("Models", "models", { value: old.models.join(", "), rows: 2, placeholder: "All that the provider lists" })}
      ${count("Weight", "weight", 0)}${count("Retries", "max_retries", 0)}${count("Timeout (s)", "timeout", 1)}
    <//>`;
}
