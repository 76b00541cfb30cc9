// An approval, or the model's questions.

import { call, path } from "../api.js";
import { visible } from "../format.js";
import { valuesOf } from "../ui/form.js";
import { toast } from "../ui/frame.js";
import { patch } from "../ui/markdown.js";
import { button, note } from "../ui/parts.js";
import { html } from "../ui/view.js";

const CONSENT = { Once: "Allow once", Always: "Always allow", No: "Refuse" };

export function Question({ conversation, question }) {
  const answer = (answer) => call("POST", path`/dash/api/chats/${conversation}/answer`, { question: question.id, answer });
  const title = question.approval ? "Approval" : "Question";
  // The second half of a double click would answer the next approval, unread.
  const onlyOnce = (event) => event.detail > 1 && event.stopPropagation();
  return html`
    <section class="question stack" aria-label=${title} tabindex="-1" onClickCapture=${onlyOnce}>
      ${question.approval ? approval(question, answer) : queries(question.questions, answer)}
    </section>`;
}

function approval({ questions: [{ text, options }], patch: change }, answer) {
  const [asked, ...detail] = visible(text).split("\n");
  const choose = ({ label }) => button(CONSENT[label] ?? label, () => answer(label), { kind: label === "Once" ? "primary" : "" });
  const rule = options.find(({ label }) => label === "Always")?.description;
  return html`
    <p><strong>${asked}</strong></p>
    ${change ? patch(change) : detail.join("") && html`<pre>${detail.join("\n")}</pre>`}
    <div class="choices">${options.map(choose)}${note(rule && `Always: ${visible(rule)}`)}</div>`;
}

function queries(questions, answer) {
  function onSubmit(event) {
    event.preventDefault();
    const values = valuesOf(event.target);
    const chosen = (_, at) => [values[`choice${at}`], values[`words${at}`]].flat().filter(Boolean).join(", ");
    answer(Object.fromEntries(questions.map((query, at) => [query.text, chosen(query, at)]))).catch((error) => toast(error.message));
  }
  const query = ({ text, many, options }, at) => html`
    <fieldset>
      <legend>${text}</legend>
      ${options.map(({ label, description }) => html`
        <label class="check"><input type=${many ? "checkbox" : "radio"} name="choice${at}" value=${label} /><span>${label}${note(description)}</span></label>`)}
      <input name="words${at}" aria-label="Your own answer" placeholder="Your own answer" autocomplete="off" />
    </fieldset>`;
  return html`<form class="stack" onSubmit=${onSubmit}>${questions.map(query)}<div><button class="primary">Answer</button></div></form>`;
}
