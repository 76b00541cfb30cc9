// The pages that are for the machine's owner alone, most of which need the daemon.

import { call, get } from "../api.js";
import { refresh, useData } from "./data.js";
import { Card, Page, badge, button, code, empty, prose } from "./parts.js";
import { html, useRef } from "./view.js";

/** Shows `View` once it can work, and until then what is missing. It stays through an outage, with what was typed. */
export function ownerPage(title, View, { needsDaemon = true } = {}) {
  return function OwnerPage(properties) {
    const { data: daemon, error } = useData(() => get("/dash/api/daemon"));
    const worked = useRef(false);
    worked.current ||= Boolean(daemon) && (daemon.running || !needsDaemon);
    if (error?.status === 403) {
      return html`<${Page} title=${title}><${Card} title="For the owner">${empty(prose(error.message), ".")}<//><//>`;
    }
    if (worked.current) return html`<${View} ...${properties} />`;
    return html`<${Page} title=${title} error=${error}>${daemon && stopped(daemon)}<//>`;
  };
}

export function stopped({ can_start } = {}) {
  const start = () => call("POST", "/dash/api/daemon").then(refresh);
  const advice = can_start === false
    ? ["With ", code("listen"), " in the config, the daemon is the gateway too. Stop this gateway, and run ", code("crabtalk --start"), "."]
    : ["The daemon runs the agents and their jobs. Start it with ", code("crabtalk --start"), "."];
  const actions = [badge("Not running"), can_start && button("Start the daemon", start, { kind: "primary" })];
  return html`<${Card} title="Daemon" actions=${actions}>${empty(advice)}<//>`;
}
