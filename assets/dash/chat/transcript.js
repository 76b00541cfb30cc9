// A conversation's events, folded into what is shown.

export const blank = { items: [], waiting: [], question: null, turn: null, caughtUp: false };

export function fold(state, event) {
  const add = (...items) => ({ ...state, items: [...state.items, ...items] });
  switch (event.type) {
    case "opened":
      return { ...blank, about: event };
    case "caught_up":
      return { ...state, caughtUp: true };
    case "prompt":
      return foldPrompt(state, event);
    case "text":
    case "thinking": {
      const last = state.items.at(-1);
      if (last?.type !== event.type) return event.text ? add(event) : state;
      return { ...state, items: state.items.with(-1, { ...last, text: last.text + event.text }) };
    }
    case "notice":
      return add(event);
    case "calls":
      return add(...event.calls.map((call) => ({ type: "call", turn: state.turn, ...call })));
    case "result": {
      const at = state.items.findLastIndex((item) => item.type === "call" && item.id === event.id);
      return at < 0 ? state : { ...state, items: state.items.with(at, { ...state.items[at], result: event }) };
    }
    case "question":
      return { ...state, question: event };
    case "answered":
      return { ...state, question: null };
    case "end":
      return { ...add(event), turn: null, question: null };
    default:
      return state;
  }
}

function foldPrompt(state, prompt) {
  const waiting = state.waiting.filter(({ id }) => id !== prompt.id);
  if (prompt.state === "waiting") return { ...state, waiting: [...waiting, prompt] };
  if (prompt.state === "dropped") return { ...state, waiting };
  return { ...state, waiting, items: [...state.items, prompt], turn: prompt.state === "started" ? prompt.id : state.turn };
}
