// Writing and sending a message, with its attachments.

import { Refusal, call } from "../api.js";
import { button, problem } from "../ui/parts.js";
import { html, useLayoutEffect, useRef, useState } from "../ui/view.js";

const MOST_MEGABYTES = 14;
const hasKeyboard = matchMedia("(hover: hover)").matches;
/** What was typed and not sent, by conversation. */
const drafts = new Map();

const newKey = () => `dash:${crypto.getRandomValues(new BigUint64Array(1))[0]}`;

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, mime: file.type, base64: reader.result.split(",").at(-1).replace(/^data:$/, "") });
    reader.onerror = () => reject(new Refusal(`cannot read ${file.name}`));
    reader.readAsDataURL(file);
  });
}

/** Resolves with the conversation's number, once the message is stored. */
export const post = async (message) => (await call("POST", "/dash/api/chats", message)).conversation;

/** `target` holds the other fields of the message. `stop` is there while a turn runs. */
export function Composer({ target, sent, stop }) {
  const [box, picker, key] = [useRef(), useRef(), useRef(newKey())];
  const [files, setFiles] = useState([]);
  const [{ sending, error }, setState] = useState({});
  useLayoutEffect(() => {
    box.current.value = drafts.get(target.conversation) ?? "";
    if (hasKeyboard) box.current.focus();
  }, []);

  function onInput() {
    drafts.set(target.conversation, box.current.value);
    key.current = newKey();
  }

  function attach(added) {
    const all = [...files, ...added];
    const fits = all.reduce((bytes, file) => bytes + file.size, 0) <= MOST_MEGABYTES * 1e6;
    setState({ error: !fits && new Refusal(`a message's attachments may have ${MOST_MEGABYTES} MB in all`) });
    if (fits) setFiles(all);
    key.current = newKey();
  }

  async function onSubmit(event) {
    event.preventDefault();
    const text = box.current.value;
    if (sending || (!text.trim() && !files.length)) return;
    setState({ sending: true });
    try {
      const conversation = await post({ ...target, text, key: key.current, attachments: await Promise.all(files.map(encoded)) });
      // What was typed or attached meanwhile stays.
      if (box.current) box.current.value = box.current.value.replace(text, "");
      drafts.delete(target.conversation);
      drafts.set(conversation, box.current?.value);
      key.current = newKey();
      setFiles((now) => now.filter((file) => !files.includes(file)));
      setState({});
      sent(conversation);
    } catch (error) {
      setState({ error });
    }
  }

  function onKeyDown(event) {
    if (event.key === "Enter" && hasKeyboard && !event.shiftKey && !event.isComposing) onSubmit(event);
  }

  function take(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    attach(files);
  }

  function onPick({ target }) {
    attach(target.files);
    target.value = "";
  }

  function detach(file) {
    setFiles(files.filter((other) => other !== file));
    key.current = newKey();
  }

  const chip = (file) => html`
    <button type="button" class="chip" aria-label="Remove ${file.name}" onClick=${() => detach(file)}>
      ${file.name} ✕
    </button>`;
  return html`
    <form class="composer" onSubmit=${onSubmit} onDragOver=${(event) => event.preventDefault()} onDrop=${(event) => take(event, event.dataTransfer)}>
      ${problem(error)}
      <textarea ref=${box} aria-label="Message" rows="1" placeholder=${stop ? "Steer the agent while it works" : "Message the agent"}
        onInput=${onInput} onKeyDown=${onKeyDown} onPaste=${(event) => take(event, event.clipboardData)} />
      <div class="bar">
        <span class="choices">${button("Attach", () => picker.current.click(), { kind: "quiet" })}${files.map(chip)}</span>
        <input ref=${picker} type="file" multiple hidden onChange=${onPick} />
        ${stop && button("Stop", stop)}
        <button class="primary" aria-disabled=${Boolean(sending)}>Send</button>
      </div>
    </form>`;
}
