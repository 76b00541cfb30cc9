// Totals and charts for a period, above the live list of requests.

import { get, path } from "../api.js";
import { compact, dollars, lastDays, percent, sum, whole } from "../format.js";
import { Chart } from "../ui/chart.js";
import { useData } from "../ui/data.js";
import { Card, Page, choice, figure } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";
import { spentBudgets } from "./budgets.js";
import { missingPrices, retirements } from "./models.js";
import { Tail } from "./tail.js";

const CHARTED_MODELS = 4;
const PERIODS = [7, 30, 90].map((days) => [days, `Last ${days} days`]);

async function load(period) {
  const days = lastDays(period);
  const urls = [path`/v1/usage?by=day,model&since=${days[0]}`, "/dash/api/routing", "/v1/budget"];
  const [lines, routing, budgets] = await Promise.all(urls.map(get));
  return { days, lines, routing, budgets };
}

export function Overview() {
  const [period, setPeriod] = useState(30);
  const { data, error } = useData(() => load(Number(period)), [period], 3000);
  return html`
    <${Page} title="Overview" actions=${choice("Period", period, PERIODS, setPeriod)} error=${error}>
      ${data && summary(data)}
      ${data && html`<${Tail} routing=${data.routing} />`}
    <//>`;
}

function summary({ days, lines, routing, budgets }) {
  const total = (name, from = lines) => sum(from.map((line) => line[name]));
  const today = lines.filter((line) => line.day === days.at(-1));
  const tokens = (from) => compact(total("prompt_tokens", from) + total("completion_tokens", from));

  const series = (name, from, value) => ({ name, values: days.map((day) => sum(from.filter((it) => it.day === day).map(value))) });
  const models = [...Map.groupBy(lines, (line) => line.model)]
    .filter(([, from]) => total("cost_usd", from) > 0)
    .sort(([, a], [, b]) => total("cost_usd", b) - total("cost_usd", a));
  const rest = models.splice(CHARTED_MODELS).flatMap(([, from]) => from);
  const spend = [...models, ...(rest.length ? [["Others", rest]] : [])].map((group) => series(...group, (it) => it.cost_usd));
  const kinds = [
    series("Prompt", lines, (line) => line.prompt_tokens - line.cache_read_tokens),
    series("Cached prompt", lines, (line) => line.cache_read_tokens),
    series("Completion", lines, (line) => line.completion_tokens),
  ];
  const hitRate = total("cache_read_tokens") / total("prompt_tokens") || 0;
  return html`
    ${spentBudgets(budgets)}${missingPrices(routing, lines)}${retirements(routing.retiring)}
    <div class="figures">
      ${figure("Spend", dollars(total("cost_usd")), `${dollars(total("cost_usd", today))} today (UTC)`)}
      ${figure("Requests", whole(total("requests")), `${whole(total("requests", today))} today (UTC)`)}
      ${figure("Tokens", tokens(lines), `${tokens(today)} today (UTC)`)}
      ${figure("Cache hit rate", percent(hitRate), `${dollars(total("cache_savings_usd"))} saved`)}
    </div>
    <div class="pair">
      <${Card} title="Spend" actions=${html`<a href="#spend">By key, team, user or tag</a>`}>
        <${Chart} title="Spend" days=${days} series=${spend} format=${dollars} least=${0.02} />
      <//>
      <${Card} title="Tokens"><${Chart} title="Tokens" days=${days} series=${kinds} format=${compact} least=${100} /><//>
    </div>`;
}
