// Calls to the gateway, under the secrets that this tab keeps.

const TOKEN = "crabtalk.token";
const OWNER_KEY = "crabtalk.owner";

export const session = {
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  begin({ token, owner_key }) {
    sessionStorage.setItem(TOKEN, token);
    sessionStorage.setItem(OWNER_KEY, owner_key ?? "");
    dispatchEvent(new CustomEvent("session"));
  },
  end(reason = "") {
    sessionStorage.clear();
    dispatchEvent(new CustomEvent("session", { detail: reason }));
  },
};

/** A template tag that keeps each value inside one path segment or parameter. */
export const path = (parts, ...values) => String.raw(parts, ...values.map((value) => encodeURIComponent(value ?? "")));

/** `status` is 0 when the gateway did not answer. */
export class Refusal extends Error {
  constructor(message, response) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.status = response?.status ?? 0;
    this.requestId = response?.headers.get("x-request-id");
  }
}

/** A reply that is `relayed` from a provider may be a 401 that is not about our token. */
export async function send(method, url, body, { signal, relayed } = {}) {
  const headers = new Headers({ "content-type": "application/json", "x-api-key": sessionStorage.getItem(OWNER_KEY) ?? "" });
  const { token } = session;
  // A header carries bytes, so a token in another script goes as its UTF-8.
  if (token) headers.set("authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);
  const response = await fetch(url, { method, headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Refusal("The gateway cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  const refusal = new Refusal(said?.error?.message ?? `the gateway answered ${response.status}`, response);
  if (response.status === 401 && !relayed && token && token === session.token) session.end(refusal.message);
  throw refusal;
}

export async function call(method, url, body, options) {
  const response = await send(method, url, body, options);
  return response.status === 204 ? null : response.json();
}

export const get = (url) => call("GET", url);

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A reply's server-sent events, in the batches that they arrive in. */
export async function* batches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (partial + chunk.value).split("\n");
      partial = lines.pop();
      yield lines.filter((line) => /^data: ?\{/.test(line)).map((line) => JSON.parse(line.slice(5)));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
