// Forms in modal dialogs.

import { h } from "./dom.js";

/** A labelled control. `options` makes it a select, `rows` a text area, and `width` is half or third. */
export function field(label, name, { value, options, hint, width, ...properties } = {}) {
  const tag = options ? "select" : properties.rows ? "textarea" : "input";
  const choices = options?.map(([choice, text = choice]) => h("option", { value: choice }, text));
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false", "aria-description": hint };
  const control = h(tag, { name, "aria-label": label, ...plain, ...properties }, choices);
  if (value != null) control.value = value;
  return h("label", { class: width }, label, control, hint && h("small", {}, hint));
}

export const number = (text) => (text === "" ? null : Number(text));

/**
 * Opens a dialog and returns its form. `submit` gets the values by name, and the dialog closes
 * unless it throws. `extra` is a second action, whose result is shown as a message.
 */
export function dialog({ title, intro, fields = [], action, submit, extra, cancel = "Cancel" }) {
  const outcome = h("p", { class: "notice", role: "alert" });
  const say = (tone, text) => Object.assign(outcome, { className: `notice ${tone}`, textContent: text });

  async function run(work) {
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    say("", "Working…");
    try {
      const values = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
      say("good", (await work(Object.fromEntries(values))) ?? "");
    } catch (error) {
      say("bad", error.message);
    }
    form.ariaBusy = null;
  }

  function onsubmit(event) {
    event.preventDefault();
    run(async (values) => {
      await submit(values);
      box.close();
    });
  }

  const buttons = [
    extra ? h("button", { type: "button", onclick: () => form.reportValidity() && run(extra.run) }, extra.text) : h("span"),
    h("button", { type: "button", onclick: () => box.close() }, cancel),
    action && h("button", { class: "primary" }, action),
  ];
  const parts = [h("h2", {}, title), intro && h("p", {}, intro), h("div", { class: "fields" }, fields), outcome];
  const form = h("form", { class: "stack", onsubmit }, parts, h("div", { class: "bar" }, buttons));
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
  return form;
}

export const confirm = (title, intro, action, submit) => dialog({ title, intro, action, submit });

/** The entries of `next` that differ from those of `previous`, as a merge patch. */
export function changes(previous, next) {
  const differs = ([name, value]) => value !== undefined && JSON.stringify(value) !== JSON.stringify(previous[name] ?? null);
  return Object.fromEntries(Object.entries(next).filter(differs));
}
