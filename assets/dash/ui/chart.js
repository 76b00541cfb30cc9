// A stacked bar chart by day. The legend shows the totals, or the day under the pointer or arrow keys.

import { day, sum } from "../format.js";
import { html, useState } from "./view.js";

/** The next round number whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((round) => round >= value) ?? value;
}

const colour = (index) => ({ "--colour": `var(--series-${index})` });

/** Each series is { name, values }, with one value for each of `days`. */
export function Chart({ title, days, series, format, least }) {
  const [date, choose] = useState(null);
  const chosen = days.indexOf(date);
  const top = roundUp(Math.max(least, ...days.map((_, at) => sum(series.map(({ values }) => values[at])))));

  function onKeyDown({ key }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) choose(days[Math.max(0, Math.min(days.length - 1, (chosen < 0 ? days.length : chosen) + step))]);
  }
  const piece = (value, index) => value > 0 && html`<span style=${{ height: `${(value / top) * 100}%`, ...colour(index) }} />`;
  const column = (date, at) => html`
    <div class="day ${at === chosen ? "chosen" : ""}" onPointerEnter=${() => choose(date)}>
      ${series.map(({ values }, index) => piece(values[at], index))}
    </div>`;
  const entry = ({ name, values }, index) =>
    html`<span><i style=${colour(index)} />${name} <b>${format(chosen < 0 ? sum(values) : values[chosen])}</b></span>`;
  return html`
    <figure class="chart">
      <div class="scale">${[top, top / 2, 0].map((value) => html`<span>${format(value)}</span>`)}</div>
      <div class="plot" tabindex="0" role="img" aria-label="${title} by day; the arrow keys choose a day"
        onKeyDown=${onKeyDown} onBlur=${() => choose(null)} onMouseLeave=${() => choose(null)}>
        ${days.map(column)}
      </div>
      <div class="days">${[0, days.length >> 1, -1].map((index) => html`<span>${day(days.at(index))}</span>`)}</div>
      <figcaption aria-live=${chosen < 0 ? "off" : "polite"}>
        ${chosen >= 0 && html`<b>${day(date)}</b>`}${series.length ? series.map(entry) : "Nothing in this period."}
      </figcaption>
    </figure>`;
}
