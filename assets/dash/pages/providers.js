// Providers and their health.

import { call, get, path } from "../api.js";
import { duration, moment, some } from "../format.js";
import { useData } from "../ui/data.js";
import { confirm, open } from "../ui/form.js";
import { Card, Page, Table, badge, button, note, notice, prose, rowButton, strong } from "../ui/parts.js";
import { html } from "../ui/view.js";
import { announce, mayEdit, retirements } from "./models.js";
import { ProviderForm } from "./provider-form.js";

export function Providers() {
  const { data: routing, error } = useData(() => get("/dash/api/routing"));
  const add = routing && button("Add provider", () => edit(routing, null), { kind: "primary" });
  return html`
    <${Page} title="Providers" actions=${add} error=${error}>
      ${routing && html`
        ${retirements(routing.retiring)}
        ${routing.warnings.map((warning) => notice("warn", prose(warning)))}
        <${Card} title="All providers" actions=${html`<a href="#models">Weights, pins and prices</a>`}>
          <${Table} columns=${columns(routing)} rows=${routing.providers} id=${(it) => it.settings.name}
            whenEmpty="No providers yet. Add one, and its models serve at once." />
        <//>`}
    <//>`;
}

const edit = (routing, saved) => open(html`<${ProviderForm} routing=${routing} saved=${saved} />`);

function remove({ name }) {
  confirm(`Remove ${name}?`, "Requests stop going to it at once, and pins to it go too.", "Remove", async () => {
    announce(`Removed ${name}.`, await call("DELETE", path`/dash/api/providers/${name}`));
  });
}

function status({ disabled, cooling_ms, health }) {
  const error = note(health.last_error && prose(`${moment(health.last_error_at)}: ${health.last_error}`));
  if (disabled) return badge("Disabled");
  if (health.failing) return [badge("Failing", "bad"), error, note(cooling_ms && `Cooling down for ${duration(cooling_ms)}`)];
  if (cooling_ms) return [badge("Cooling down", "warn"), error];
  return health.successes ? badge("Healthy", "good") : badge("Not used yet");
}

function columns(routing) {
  function actions({ settings }) {
    if (!mayEdit(routing, settings)) return note("Set in the config file");
    return [rowButton("Edit", settings.name, () => edit(routing, settings)), rowButton("Remove", settings.name, () => remove(settings))];
  }
  return [
    ["Provider", ({ settings }) => [strong(settings.name), note(settings.base_url ?? settings.kind)], "wide"],
    ["Health", status, "wide"],
    ["Models", ({ settings }) => some(settings.models) || "–", "wide"],
    ["Served", ({ health }) => health.successes, "number"],
    ["Failed", ({ health }) => health.failures, "number"],
    ["Latency", ({ health }) => (health.last_latency_ms === null ? "–" : duration(health.last_latency_ms)), "number"],
    ["Actions", actions, "actions"],
  ];
}
