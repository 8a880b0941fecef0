// Formats numbers and times. Times are UTC, as in `pctr status`.

export const UNDEFINED = "–";
export const DAY_MS = 86_400_000;
const UNITS_MS = [["d", DAY_MS], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];

const defined = (write) => (value) => (value == null ? UNDEFINED : write(value));

export const fixed = (digits) =>
  defined((value) =>
    value
      .toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" })
      .replace("-", "−"),
  );
export const count = fixed(0);
export const percent = (digits) => defined((share) => `${fixed(digits)(100 * share)}%`);
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export function length(timeMs) {
  const [unit, sizeMs] = UNITS_MS.find(([, sizeMs]) => timeMs >= 2 * sizeMs) ?? UNITS_MS.at(-1);
  return `${count(Math.max(0, Math.floor(timeMs / sizeMs)))} ${unit}`;
}

export const ago = (timeMs, nowMs) => (!timeMs ? UNDEFINED : nowMs - timeMs < 1000 ? "just now" : `${length(nowMs - timeMs)} ago`);
export const instant = defined((timeMs) => new Date(timeMs).toISOString().replace("T", " ").slice(0, -5));
export const timeOfDay = (timeMs) => instant(timeMs).slice(-8, -3);
export const day = (timeMs) => new Date(timeMs).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
