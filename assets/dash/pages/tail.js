// The latest requests, as they end.

import { get } from "../api.js";
import { duration, moment, plural, price, whole } from "../format.js";
import { useData, useStream } from "../ui/data.js";
import { Card, Table, badge, button, code, matches, note, prose, search } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";
import { isUnpriced, noPrice } from "./models.js";

const LENGTH = 100;

export const statusBadge = (status) => badge(status, status < 400 ? "good" : status < 500 ? "warn" : "bad");

const about = (line) => (line.estimated ? "~" : "");

/** A request without a key is in no log, so it has no page. */
const time = (line) => (line.key ? html`<a href="#request/${line.request_id}">${moment(line.timestamp)}</a>` : moment(line.timestamp));

const columns = (routing) => [
  ["Time", time, "tight"],
  ["Status", (line) => [statusBadge(line.status), note(line.retries && `${line.retries} ${line.retries > 1 ? "retries" : "retry"}`)], "tight"],
  ["Key", (line) => line.key || "–"],
  ["Model", (line) => [line.model || "–", note(line.error && prose(line.error))], "wide"],
  ["Provider", (line) => (line.cached ? badge("cache") : line.provider || "–")],
  ["Latency", (line) => duration(line.latency_ms), "number"],
  ["First token", (line) => (line.first_token_ms === null ? "–" : duration(line.first_token_ms)), "number optional"],
  ["Tokens in / out", (line) => `${about(line)}${whole(line.prompt_tokens)} / ${whole(line.completion_tokens)}`, "number"],
  ["Cost", (line) => (isUnpriced(routing, line) ? noPrice(line.model) : about(line) + price(line.cost_usd)), "number"],
];

/** A failed attempt that was billed has its request's id, so the time is part of a line's name. */
const nameOf = (line) => `${line.request_id} ${line.timestamp} ${line.status}`;

const merged = (...lines) =>
  [...new Map(lines.flat().map((line) => [nameOf(line), line])).values()].sort((a, b) => b.timestamp - a.timestamp).slice(0, LENGTH);

export function Tail({ routing }) {
  const [streamed, setStreamed] = useState([]);
  const [frozen, setFrozen] = useState(null);
  const [filter, setFilter] = useState("");
  const { live, lost } = useStream("/v1/logs/tail", () => (lines) => lines.length && setStreamed((old) => merged(lines, old)));
  // The stream has only this process's requests. A daemon's or another gateway's are in the log.
  const { data: logged } = useData(() => get(`/v1/logs?limit=${LENGTH}`), [live]);

  const lines = frozen ?? merged(streamed, logged ?? []);
  const shown = lines.filter((it) => matches(filter, it.key, it.model, it.provider, it.status, it.error, it.request_id));
  const id = filter.trim().match(/^req_[0-9a-f]+$/)?.[0];
  let whenEmpty = `None of the last ${plural(lines.length, "request")} matches.`;
  if (!lines.length) whenEmpty = logged && ["No requests yet. Point an app at ", code(`${location.origin}/v1`), "."];
  if (id) whenEmpty = html`<a href="#request/${id}">Look for it in the audit log</a>`;
  const actions = html`
    <span role="status">${live ? badge("Live", "good") : lost && badge("Reconnecting", "warn")}</span>
    ${search("Filter requests", filter, setFilter)}
    ${button(frozen ? "Resume" : "Pause", () => setFrozen(frozen ? null : lines))}`;
  return html`
    <${Card} title="Requests" actions=${actions}>
      <${Table} columns=${columns(routing)} rows=${shown} id=${nameOf} whenEmpty=${whenEmpty} />
    <//>`;
}
