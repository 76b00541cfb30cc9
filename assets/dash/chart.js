// A stacked bar chart by day. The legend shows the totals, or the day under the pointer or arrow keys.

import { fill, h } from "./dom.js";
import { day } from "./format.js";

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The next round number whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((round) => round >= value) ?? value;
}

/** Each series is { name, values }, with one value for each of `days`. */
export function chart({ title, days, series, format, least }) {
  const top = roundUp(Math.max(least, ...days.map((_, index) => sum(series.map(({ values }) => values[index])))));
  const colour = (index) => ({ "--colour": `var(--series-${index})` });
  const piece = (value, index) => value > 0 && h("span", { style: { height: `${(value / top) * 100}%`, ...colour(index) } });
  const columns = days.map((_, at) =>
    h("div", { class: "day", onpointerenter: () => choose(at) }, series.map(({ values }, index) => piece(values[at], index))),
  );
  const legend = h("figcaption", { "aria-live": "polite" });

  let chosen = null;
  function choose(at) {
    chosen = at;
    columns.forEach((column, index) => column.classList.toggle("chosen", index === at));
    const entry = ({ name, values }, index) =>
      h("span", {}, h("i", { style: colour(index) }), `${name} `, h("b", {}, format(at === null ? sum(values) : values[at])));
    fill(legend, at !== null && h("b", {}, day(days[at])), series.length ? series.map(entry) : "Nothing in this period.");
  }
  choose(null);

  function onkeydown({ key }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) choose(Math.max(0, Math.min(days.length - 1, (chosen ?? days.length) + step)));
  }
  const release = () => choose(null);
  const plot = { class: "plot", tabindex: 0, role: "img", "aria-label": `${title} by day; the arrow keys choose a day` };
  return h(
    "figure",
    { class: "chart" },
    h("div", { class: "scale" }, [top, top / 2, 0].map((value) => h("span", {}, format(value)))),
    h("div", { ...plot, onkeydown, onblur: release, onmouseleave: release }, columns),
    h("div", { class: "days" }, [0, days.length >> 1, -1].map((index) => h("span", {}, day(days.at(index))))),
    legend,
  );
}
