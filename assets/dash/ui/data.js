// Keeps a component's data current.

import { batches, pause, send } from "../api.js";
import { useEffect, useState } from "./view.js";

const INTERVAL = 2000;
const loaders = new Set();

/** Loads everything that is on the page again. Call it after a change. */
export const refresh = () => Promise.all([...loaders].map((load) => load()));

/**
 * Runs `load` now, when `inputs` change, and `every` so often while the page is in view. A failure
 * is always tried again, and leaves the last data in place.
 */
export function useData(load, inputs = [], every = INTERVAL) {
  const [state, setState] = useState({});
  useEffect(() => {
    let [latest, timer] = [0, 0];
    const later = (delay) => (timer = setTimeout(() => (document.hidden ? later(delay) : update()), delay));
    async function update() {
      const turn = ++latest;
      clearTimeout(timer);
      const outcome = await load().then((data) => ({ data, error: null }), (error) => ({ error }));
      if (turn !== latest) return;
      setState((old) => ({ ...old, ...outcome }));
      if (outcome.error || every) later(outcome.error ? INTERVAL : every);
    }
    loaders.add(update);
    update();
    return () => {
      latest = NaN;
      clearTimeout(timer);
      loaders.delete(update);
    };
  }, inputs);
  return state;
}

/**
 * Follows a stream of events, and opens it again whenever it breaks. `connect` makes a reader for each
 * connection. A browser has six connections to a host, so a tab in the background holds none.
 */
export function useStream(url, connect, inputs = []) {
  const [state, setState] = useState({ live: false });
  const isInView = useIsInView();
  useEffect(() => {
    const visit = new AbortController();
    async function follow({ signal }) {
      while (!signal.aborted) {
        let error;
        try {
          const response = await send("GET", url, undefined, { signal });
          const read = connect();
          setState({ live: true });
          for await (const events of batches(response)) {
            if (!signal.aborted) read(events);
            // Under a flood, what arrives meanwhile is drawn in one go.
            await pause(60);
          }
        } catch (failure) {
          error = failure;
        }
        if (!signal.aborted) setState({ live: false, lost: true, error });
        await pause(1000);
      }
    }
    if (isInView) follow(visit);
    return () => visit.abort();
  }, [url, isInView, ...inputs]);
  return state;
}

function useIsInView() {
  const [isInView, setIsInView] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setIsInView(!document.hidden);
    document.addEventListener("visibilitychange", update);
    return () => document.removeEventListener("visibilitychange", update);
  }, []);
  return isInView;
}

/** `value`, once it has stopped changing. */
export function useSettled(value, delay = 250) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), delay);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}
