// Signing in with the admin token.

import { session } from "../api.js";
import { field, valuesOf } from "../ui/form.js";
import { code, problem } from "../ui/parts.js";
import { html, useLayoutEffect, useRef } from "../ui/view.js";

export function SignIn({ reason }) {
  const form = useRef();
  useLayoutEffect(() => form.current.elements.token.focus(), []);
  function onSubmit(event) {
    event.preventDefault();
    session.begin(valuesOf(event.target));
  }
  return html`
    <form ref=${form} class="card stack sign-in" onSubmit=${onSubmit}>
      <h1>Sign in</h1>
      <p class="muted">Run ${code("crabtalk dash")} to open this page signed in, or enter the admin token.</p>
      ${field("Admin token", "token", { type: "password", required: true, autocomplete: "current-password" })}
      ${problem(reason && { message: reason })}
      <button class="primary">Sign in</button>
    </form>`;
}
