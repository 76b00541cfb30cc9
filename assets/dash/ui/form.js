// Forms in modal dialogs. Their fields hold their own values, so nothing that loads meanwhile disturbs them.

import { refresh } from "./data.js";
import { prose } from "./parts.js";
import { html, useId, useLayoutEffect, useRef, useState } from "./view.js";

/** Shows an element that renders a `Dialog`. */
export const open = (dialog) => dispatchEvent(new CustomEvent("dialog", { detail: dialog }));

export const confirm = (title, intro, action, submit) =>
  open(html`<${Dialog} title=${title} intro=${intro} action=${action} submit=${submit} />`);

export function Dialogs() {
  const [{ dialog, count }, setShown] = useState({ count: 0 });
  useLayoutEffect(() => {
    const show = ({ detail }) => setShown(({ count }) => ({ dialog: detail, count: count + 1 }));
    addEventListener("dialog", show);
    return () => removeEventListener("dialog", show);
  }, []);
  return dialog && html`<div key=${count}>${dialog}</div>`;
}

/** A labelled control. `options` makes it a select, `rows` a text area, and `width` is half or third. */
export function Field({ label, value, options, hint, width, ...properties }) {
  const id = useId();
  const shared = { id, autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties };
  if (hint) shared["aria-describedby"] = `${id}-hint`;
  const option = ([choice, text = choice]) => html`<option value=${choice} selected=${choice === value}>${text}</option>`;
  const control = options
    ? html`<select ...${shared}>${options.map(option)}</select>`
    : html`<${properties.rows ? "textarea" : "input"} defaultValue=${value ?? ""} ...${shared} />`;
  return html`<div class="field ${width ?? ""}"><label for=${id}>${label}</label>${control}${hint && html`<small id="${id}-hint">${hint}</small>`}</div>`;
}

export const field = (label, name, more) => html`<${Field} key=${name} label=${label} name=${name} ...${more} />`;

export const number = (text) => (text === "" ? null : Number(text));

/** By name, trimmed. Checkboxes of one name give a list. */
export function valuesOf(form) {
  const data = new FormData(form);
  const read = ({ name, type }) => [name, type === "checkbox" ? data.getAll(name) : data.get(name)?.trim()];
  return Object.fromEntries([...form.elements].filter(({ name }) => name).map(read));
}

/** The entries of `next` that differ from those of `previous`, as a merge patch. */
export function changes(previous, next) {
  const differs = ([name, value]) => value !== undefined && JSON.stringify(value) !== JSON.stringify(previous[name] ?? null);
  return Object.fromEntries(Object.entries(next).filter(differs));
}

/**
 * `prepare` does the slow part of saving, changes nothing, and can be cancelled. `submit` makes the
 * change, so cannot; it may return the next dialog. `extra` is a second action, which returns a tone
 * and a message. A dialog that `stays` closes only by its button.
 */
export function Dialog({ title, intro, action, prepare, submit, extra, cancel = "Cancel", stays, wide, children }) {
  const [box, form, work] = [useRef(), useRef(), useRef(new AbortController())];
  const [{ phase, tone = "", message }, setState] = useState({});
  useLayoutEffect(() => {
    box.current.showModal();
    return () => work.current.abort();
  }, []);

  function close(next) {
    work.current.abort();
    box.current?.close();
    open(next);
  }

  async function run(step) {
    if (phase || !form.current.reportValidity()) return;
    setState({ phase: "preparing", message: "Working…" });
    try {
      await step(valuesOf(form.current), work.current.signal);
    } catch (error) {
      setState({ tone: "bad", message: error.message });
    }
  }

  async function save(values, signal) {
    const prepared = (await prepare?.(values, signal)) ?? values;
    if (signal.aborted) return;
    setState({ phase: "saving", message: "Saving…" });
    const next = await submit(prepared);
    // A new secret must be shown, however long the page takes to load.
    const loaded = refresh();
    if (next?.type) return close(next);
    await loaded;
    close();
  }

  async function runExtra(values, signal) {
    const [tone, message] = await extra.run(values, signal, form.current);
    setState({ tone, message });
  }

  function onSubmit(event) {
    event.preventDefault();
    if (submit) run(save);
  }

  const holds = stays || phase === "saving";
  return html`
    <dialog ref=${box} class=${wide ? "wide" : ""} aria-label=${title} onClose=${() => work.current.signal.aborted || close()}
      onKeyDown=${(event) => holds && event.key === "Escape" && event.preventDefault()}
      onCancel=${(event) => (holds ? event.preventDefault() : close())}>
      <form ref=${form} class="stack" onSubmit=${onSubmit}>
        <h2>${title}</h2>
        ${intro && html`<p>${intro}</p>`}
        <div class="fields">${children}</div>
        <p class="notice ${tone}" role="alert">${message && prose(message)}</p>
        <div class="bar">
          <span>${extra && html`<button type="button" onClick=${() => run(runExtra)}>${extra.text}</button>`}</span>
          <button type="button" aria-disabled=${phase === "saving"} onClick=${() => phase === "saving" || close()}>${cancel}</button>
          ${action && html`<button class="primary" aria-disabled=${Boolean(phase)}>${action}</button>`}
        </div>
      </form>
    </dialog>`;
}
