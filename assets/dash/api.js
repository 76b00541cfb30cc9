// Calls to the gateway, under the admin token that this tab keeps.

const TOKEN = "crabtalk.token";

export const session = {
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  begin(token) {
    sessionStorage.setItem(TOKEN, token);
  },
  end(reason = "") {
    sessionStorage.removeItem(TOKEN);
    dispatchEvent(new CustomEvent("signed-out", { detail: reason }));
  },
};

/** A template tag that keeps each value inside one path segment or parameter. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

async function send(method, url, body, signal) {
  const headers = new Headers({ "content-type": "application/json" });
  // A header carries bytes, so a token in another script goes as its UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(session.token ?? ""));
  if (token) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(url, { method, headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("The gateway cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? `the gateway answered ${response.status}`;
  const sentence = message.charAt(0).toUpperCase() + message.slice(1);
  if (response.status === 401 && session.token) session.end(sentence);
  throw new Error(sentence);
}

export async function call(method, url, body) {
  const response = await send(method, url, body);
  return response.status === 204 ? null : response.json();
}

export const get = (url) => call("GET", url);

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Follows the live tail until `signal` aborts, reconnecting whenever it breaks. */
export async function follow(signal, { opened, received, lost }) {
  while (!signal.aborted) {
    try {
      const response = await send("GET", "/v1/logs/tail", undefined, signal);
      await opened();
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let partial = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        const lines = (partial + chunk.value).split("\n");
        partial = lines.pop();
        received(lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6))));
        // Under a flood, what arrives meanwhile is drawn in one go.
        await pause(200);
      }
    } catch {
      // Every way of losing the stream is shown alike, below.
    }
    lost();
    await pause(2000);
  }
}
