// Figures, in words.

export const count = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;
export const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const lastPart = (path) => path.split("/").at(-1) || path;

/** As `format_dollars` in core/units.py. */
export function dollars(amount) {
  if (amount == null) return "unknown";
  return "$" + amount.toFixed(amount <= 0 || amount >= 1 ? 2 : amount < 0.001 ? 6 : 4);
}

export function duration(seconds) {
  const units = [[172800, 86400, "d"], [5400, 3600, "h"], [90, 60, "m"]];
  const [, size, unit] = units.find(([least]) => seconds >= least) ?? [0, 1, "s"];
  const number = seconds / size;
  return +number.toFixed(number < 1 ? 2 : number < 10 ? 1 : 0) + unit;
}

export function ago(at) {
  const seconds = Date.now() / 1000 - at;
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([least]) => seconds >= least) ?? [];
  return size ? `${plural(Math.floor(seconds / size), unit)} ago` : "just now";
}

const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function moment(at) {
  const date = new Date(at * 1000);
  if (Number.isNaN(date.getTime())) return "";
  return (date.toDateString() === new Date().toDateString() ? CLOCK : CALENDAR).format(date);
}
