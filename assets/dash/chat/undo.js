// The last turn's changes to files, and taking it back.

import { call, get, path } from "../api.js";
import { Dialog, open } from "../ui/form.js";
import { patch } from "../ui/markdown.js";
import { code, muted, notice } from "../ui/parts.js";
import { html } from "../ui/view.js";

const STEPS = {
  RESTORE: "is restored",
  CREATE: "is created",
  REMOVE: "is removed",
  KEEP_EDITED: "stays: it was changed since",
  KEEP_UNSAVED: "stays: it was not saved",
};

/** Says what would happen, and does it to that turn only. */
export async function rewind(conversation, redo, done) {
  const url = path`/dash/api/chats/${conversation}/undo`;
  const { prompt, text, files, more_files, warning } = await call("POST", url, { redo, apply: false });
  const action = redo ? "Redo" : "Undo";
  const submit = () => call("POST", url, { redo, apply: true, prompt }).then(done);
  const step = ({ path, step }) => html`<li>${code(path)} ${muted(STEPS[step])}</li>`;
  open(html`
    <${Dialog} title="${action} this turn?" intro="“${text}”" action=${action} submit=${submit}>
      ${files.length ? html`<ul>${files.map(step)}${more_files > 0 && html`<li>and ${more_files} more</li>`}</ul>` : muted("No file changes.")}
      ${warning && notice("warn", warning)}
    <//>`);
}

export async function showChanges(conversation) {
  const changes = (await get(path`/dash/api/chats/${conversation}/diff`)).patch;
  open(html`<${Dialog} title="What the last turn changed" cancel="Close" wide>${changes ? patch(changes) : muted("No file was changed.")}<//>`);
}
