// Spend by key, team, model, end user or tag, over any dates.

import { get, path } from "../api.js";
import { compact, dollars, lastDays, percent, sum, whole } from "../format.js";
import { useData } from "../ui/data.js";
import { Card, Page, Table, choice, figure, matches, meter, muted, note, search, strong } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";
import { isUnpriced, missingPrices, noPrice } from "./models.js";

const GROUPS = { key: "Key", team: "Team", model: "Model", user: "End user", tag: "Tag" };
const HINTS = { user: "An app names its end user in a request's user field.", tag: "A call with several tags counts under each." };

async function load(by, since, until, team) {
  const usage = (by) => path`/v1/usage?by=${by}&since=${since}&until=${until}&team=${team}`;
  const [lines, models, routing, teams] = await Promise.all([usage(by), usage("model"), "/dash/api/routing", "/v1/admin/teams"].map(get));
  return { by, lines: lines.sort((a, b) => b.cost_usd - a.cost_usd || b.requests - a.requests), models, routing, teams };
}

export function Spend({ subject }) {
  const by = Object.hasOwn(GROUPS, subject) ? subject : "key";
  const [since, setSince] = useState(lastDays(30)[0]);
  const [until, setUntil] = useState("");
  const [team, setTeam] = useState("");
  const [filter, setFilter] = useState("");
  const { data, error } = useData(() => load(by, since, until, team), [by, since, until, team], 5000);

  // The field keeps its own value, as a date that is half typed has none.
  const date = (label, value, set) =>
    html`<label class="inline">${label}<input type="date" max="9999-12-31" defaultValue=${value} onChange=${({ target }) => set(target.value)} /></label>`;
  const tab = ([name, title]) => html`<a href="#spend/${name}" aria-current=${name === by ? "page" : null}>${title}</a>`;
  const teams = data?.teams.length > 0 && choice("Team", team, [["", "All teams"], ...data.teams.map(({ name }) => [name])], setTeam);
  return html`
    <${Page} title="Spend" actions=${[date("From (UTC)", lastDays(30)[0], setSince), date("To", "", setUntil), teams]} error=${error}>
      ${data && totals(data)}
      <nav class="tabs" aria-label="Spend by">${Object.entries(GROUPS).map(tab)}</nav>
      ${data && html`
        <${Card} title="By ${GROUPS[data.by].toLowerCase()}" actions=${[note(HINTS[data.by]), search("Filter", filter, setFilter)]}>
          <${Table} columns=${columns(data)} rows=${data.lines.filter((line) => matches(filter, line[data.by]))}
            id=${(line) => line[data.by]} whenEmpty="Nothing in these days." />
        <//>`}
    <//>`;
}

function totals({ models, routing }) {
  const total = (name) => sum(models.map((line) => line[name]));
  return html`
    ${missingPrices(routing, models)}
    <div class="figures">
      ${figure("Spend", dollars(total("cost_usd")))}
      ${figure("Requests", whole(total("requests")))}
      ${figure("Cache hit rate", percent(total("cache_read_tokens") / total("prompt_tokens") || 0))}
      ${figure("Saved by caching", dollars(total("cache_savings_usd")))}
    </div>`;
}

function columns({ by, lines, routing }) {
  const name = (line) => line[by] || `No ${GROUPS[by].toLowerCase()}`;
  const cost = (line) => (by === "model" && isUnpriced(routing, line) ? noPrice(line.model) : dollars(line.cost_usd));
  return [
    [GROUPS[by], (line) => (line[by] ? strong : muted)(name(line)), "wide"],
    ["Spend", (line) => [cost(line), meter(line.cost_usd / lines[0].cost_usd, `Spend of ${name(line)}, against the largest`)], "wide"],
    ["Requests", (line) => whole(line.requests), "number"],
    ["Tokens in / out", (line) => `${compact(line.prompt_tokens)} / ${compact(line.completion_tokens)}`, "number"],
    ["Cache hits", (line) => percent(line.cache_hit_rate), "number"],
    ["Saved", (line) => dollars(line.cache_savings_usd), "number"],
  ];
}
