// MCP servers and their states.

import { call, get, path } from "../api.js";
import { useData } from "../ui/data.js";
import { ownerPage } from "../ui/owner.js";
import { Card, Page, Table, badge, code, note, prose, strong, toggle } from "../ui/parts.js";
import { html } from "../ui/view.js";

const TONES = new Map([["ready", "good"], ["failed", "bad"], ["needs login", "warn"]]);

const enable = (name) => (enabled) => call("PUT", path`/dash/api/mcp/${name}`, { enabled });

const state = ({ name, status, problem }) => [
  badge(status, TONES.get(status)),
  note(status === "needs login" ? ["Run ", code(`crabtalk mcp login ${name}`)] : problem && prose(problem)),
];

const COLUMNS = [
  ["Server", (server) => [strong(server.name), note(code(server.url || [server.command, ...server.args].join(" ")))], "wide"],
  ["State", state, "wide"],
  ["From", (server) => server.source],
  ["Tools", (server) => server.tool_count, "number"],
  ["Enabled", (server) => toggle(`Enable ${server.name}`, server.enabled, enable(server.name)), "number"],
];

export const McpServers = ownerPage("MCP servers", () => {
  const { data: servers, error } = useData(() => get("/dash/api/mcp"));
  return html`
    <${Page} title="MCP servers" error=${error}>
      ${servers && html`
        <${Card} title="All servers">
          <${Table} columns=${COLUMNS} rows=${servers} whenEmpty=${["None yet. ", code("crabtalk mcp add"), " adds one."]} />
        <//>`}
    <//>`;
});
