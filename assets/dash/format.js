// Numbers, money and times as people read them.

const formatter = (options) => new Intl.NumberFormat("en-US", options).format;

export const whole = formatter({});
export const compact = formatter({ notation: "compact", maximumFractionDigits: 1 });
const cents = formatter({ style: "currency", currency: "USD" });
const fraction = formatter({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

/** Cents, or as many more digits as a small sum needs. */
export const dollars = (sum) => (sum > 0 && sum < 0.01 ? fraction(sum) : cents(sum));

/** What one request costs, in a fixed number of digits so that a column lines up. */
export const price = formatter({ style: "currency", currency: "USD", minimumFractionDigits: 4 });

/** What a million tokens cost. */
export const rate = formatter({ style: "currency", currency: "USD", maximumFractionDigits: 4 });

export const percent = formatter({ style: "percent" });

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const seconds = milliseconds / 1000;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export const bytes = (size) => (size >= 1e9 ? `${(size / 1e9).toFixed(1)} GB` : `${(size / 1e6).toFixed(0)} MB`);

/** The time of day, with the date unless that is today's. */
export function moment(value) {
  const time = new Date(value);
  if (Number.isNaN(time.getTime())) return value;
  if (time.toDateString() === new Date().toDateString()) return time.toLocaleTimeString([], { hourCycle: "h23" });
  const year = time.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return time.toLocaleString([], { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

/** A UTC date such as 2027-01-31. */
export const day = (date) => new Date(date).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

const DAY = 86_400_000;

/** The last so many dates in UTC, by which the ledger counts. */
export const lastDays = (count) =>
  Array.from({ length: count }, (_, index) => new Date(Date.now() - (count - 1 - index) * DAY).toISOString().slice(0, 10));

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Spells out the characters that could hide or reorder the text around them. */
export const visible = (text) =>
  text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

export function brief(text, length = 160) {
  const start = [...text.slice(0, length * 2 + 1)];
  return start.length > length ? `${start.slice(0, length).join("")}…` : text;
}

export const names = (text) => text.split(/[,\n]/).map((name) => name.trim()).filter(Boolean);

/** The first few names, and how many more there are. */
export const some = (list, shown = 3) =>
  list.slice(0, shown).join(", ") + (list.length > shown ? ` and ${list.length - shown} more` : "");
