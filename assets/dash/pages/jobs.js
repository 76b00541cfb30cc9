// Scheduled jobs, and what each run said.

import { call, get, path } from "../api.js";
import { brief, moment, zone } from "../format.js";
import { useData } from "../ui/data.js";
import { Dialog, confirm, field, open } from "../ui/form.js";
import { Markdown } from "../ui/markdown.js";
import { ownerPage } from "../ui/owner.js";
import { Card, Page, Table, badge, button, code, muted, note, problem, prose, rowButton } from "../ui/parts.js";
import { html } from "../ui/view.js";

const what = (job) => brief(job.prompt) || `/${job.skill}`;

function outcome({ last_run, last_outcome, undelivered }) {
  const isWell = ["ok", "running"].includes(last_outcome);
  return [
    moment(last_run) || muted("Not yet"),
    " ",
    isWell ? badge(last_outcome, "good") : note(brief(last_outcome), "bad"),
    undelivered > 0 && note(`${undelivered} undelivered`),
  ];
}

function remove(job) {
  confirm(`Delete job ${job.id}?`, `“${what(job)}” does not run again.`, "Delete", () => call("DELETE", path`/dash/api/jobs/${job.id}`));
}

const COLUMNS = [
  ["Job", (job) => [what(job), note(`#${job.id} for ${job.agent}`), note(job.check && ["When this changes: ", code(job.check)])], "wide"],
  ["Schedule", (job) => [job.schedule && code(job.schedule), note([job.zone, job.once && "once"].filter(Boolean).join(", "))]],
  ["Next run", (job) => moment(job.next_run) || "–"],
  ["Last run", outcome],
  ["Actions", (job) => [
    rowButton("Runs", `of job ${job.id}`, () => open(html`<${Runs} job=${job} />`)),
    rowButton("Delete", `job ${job.id}`, () => remove(job)),
  ], "actions"],
];

export const Jobs = ownerPage("Jobs", () => {
  const { data: jobs, error } = useData(() => get("/dash/api/jobs"));
  return html`
    <${Page} title="Jobs" actions=${button("Add job", add, { kind: "primary" })} error=${error}>
      ${jobs && html`
        <${Card} title="Scheduled jobs" actions=${note(`Times are in ${zone}.`)}>
          <${Table} columns=${COLUMNS} rows=${jobs} id=${(job) => job.id} whenEmpty="None. Add one, or ask the agent to remind you of something." />
        <//>`}
    <//>`;
});

async function add() {
  const { agents } = await get("/dash/api/routing");
  open(html`
    <${Dialog} title="Add a job" action="Add" submit=${(job) => call("POST", "/dash/api/jobs", { ...job, zone })}>
      ${field("Prompt", "prompt", { rows: 3, required: true })}
      ${field("Schedule", "schedule", { required: true, width: "half", placeholder: "0 9 * * 1-5", hint: `Minute, hour, day, month and weekday, in ${zone}` })}
      ${field("Agent", "agent", { value: "crab", options: agents.map((name) => [name]), width: "half" })}
    <//>`);
}

function Runs({ job }) {
  const load = async () => (job.session ? get(path`/dash/api/jobs/${job.id}?session=${job.session}`) : []);
  const { data: runs, error } = useData(load);
  const state = (run) => (run.error ? badge("Failed", "bad") : badge(run.ended ? "ok" : "running", "good"));
  const run = (it) => html`
    <article class="run">
      <p><strong>${moment(it.at)}</strong> ${state(it)}</p>
      ${note(it.error && prose(it.error), "bad")}<${Markdown} text=${it.result} />
    </article>`;
  const intro = job.session > 0 && html`The latest runs, from <a href="#chat/${job.session}">its conversation</a>.`;
  return html`
    <${Dialog} title="Runs of job ${job.id}" intro=${intro} cancel="Close" wide>
      ${problem(error)}${runs?.map(run)}${runs?.length === 0 && muted("It has not called the model yet.")}
    <//>`;
}
