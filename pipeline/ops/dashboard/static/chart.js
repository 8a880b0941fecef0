// Draws line charts at the width that they have, so that their text keeps its size on a phone.

import { el, fill, keyed, svg } from "./dom.js";
import { DAY_MS, day, instant, timeOfDay } from "./wording.js";

const HEIGHT = 150;
const MARGIN = { left: 42, right: 8, top: 8, bottom: 22 };
const TIME_STEPS_MS = [1 / 6, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080, 20160].map((minutes) => minutes * 60_000);
const TIME_LABEL_WIDTH = 62;

const scale = (from, to, start, end) => (value) => +(start + ((value - from) / (to - from || 1)) * (end - start)).toFixed(1);

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

function valueTicks(values) {
  const [low, high] = values.some(Boolean) ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const rough = Math.max(high - low, Math.abs(high) / 10, 1e-3) / 4;
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  const bottom = Math.floor(low / step + 1e-3) * step;
  return { step, ticks: multiples(step, bottom, Math.max(Math.ceil(high / step) * step, bottom + step)) };
}

function timeTicks(fromMs, toMs, width) {
  const most = Math.max(1, width / TIME_LABEL_WIDTH);
  const stepMs = TIME_STEPS_MS.find((stepMs) => (toMs - fromMs) / stepMs <= most) ?? TIME_STEPS_MS.at(-1);
  const write = (timeMs) => (stepMs < 60_000 ? instant(timeMs).slice(-8) : timeMs % DAY_MS ? timeOfDay(timeMs) : day(timeMs));
  return multiples(stepMs, fromMs, toMs).map((timeMs) => [timeMs, write(timeMs)]);
}

/** A missing value breaks the line. Each piece starts with a dot, so that a lone value shows. */
function path(xs, ys) {
  const step = (y, index) => (y == null ? "" : ys[index - 1] == null ? `M${xs[index]} ${y}h0` : `L${xs[index]} ${y}`);
  return ys.map(step).join("");
}

export function sparkline(values, slots) {
  const [x, y] = [scale(values.length - slots, values.length - 1, 0, 100), scale(0, Math.max(...values), 23, 2)];
  const line = svg("path", { d: path(values.map((_, index) => x(index)), values.map(y)) });
  return svg("svg", { class: "spark", viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": true }, line);
}

export class Chart {
  /** `format(digits)` returns a function that writes a value. `reference` is a value to rule a line at, and `around` values to keep in view.
   * Values above `ceiling` are drawn at it, so that an outage does not flatten the rest. */
  constructor(parent, { title, hint, format, digits, unit = 1, reference, around = [], ceiling = Infinity }) {
    Object.assign(this, { title, format, digits, unit, reference, around, ceiling, times: [], lines: [], pointerX: null });
    this.plot = el("div.plot");
    parent.append(el("figure", el("figcaption", title, el("span.faint", hint)), this.plot));
    const point = (pointerX) => Object.assign(this, { pointerX }).draw();
    this.plot.addEventListener("pointermove", (event) => point(event.clientX - this.plot.getBoundingClientRect().left));
    this.plot.addEventListener("pointerleave", () => point(null));
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  /** Each line is {name, colour, values}, with a value or null for each time. */
  show(times, lines) {
    Object.assign(this, { times, lines }).draw();
  }

  draw() {
    const { times, reference } = this;
    const lines = this.lines.map(({ colour, values }) => ({ colour, values: values.map((value) => value && Math.min(value, this.ceiling)) }));
    const values = lines.flatMap((line) => line.values).filter((value) => value != null);
    if (!values.length) return fill(this.plot, el("p.empty", "Not enough data yet."));

    const width = this.plot.clientWidth;
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
    const { step, ticks } = valueTicks([...values, reference, ...this.around]);
    const [x, y] = [scale(times[0], times.at(-1), left, right), scale(ticks[0], ticks.at(-1), bottom, MARGIN.top)];
    const writeTick = this.format(Math.max(0, -Math.floor(Math.log10(step * this.unit) + 1e-9)));
    const rule = (value, kind) => svg("line", { class: kind, x1: left, x2: right, y1: y(value), y2: y(value) });
    const xs = times.map(x);
    const distances = xs.map((each) => Math.abs(each - this.pointerX));
    const pointed = this.pointerX == null ? null : distances.indexOf(Math.min(...distances));

    const drawing = svg(
      "svg",
      { width, height: HEIGHT, role: "img", "aria-label": `${this.title} over time` },
      ticks.map((tick) => [rule(tick, "grid"), svg("text", { class: "y", x: left - 6, y: y(tick) }, writeTick(tick))]),
      timeTicks(times[0], times.at(-1), right - left)
        .filter(([timeMs]) => x(timeMs) < width - TIME_LABEL_WIDTH / 3)
        .map(([timeMs, label]) => svg("text", { class: "x", x: x(timeMs), y: HEIGHT - 4 }, label)),
      rule(reference, "reference"),
      lines.toReversed().map(({ colour, values }) => svg("path", { class: colour, d: path(xs, values.map((value) => (value == null ? null : y(value)))) })),
      pointed != null && svg("line", { class: "reference", x1: xs[pointed], x2: xs[pointed], y1: MARGIN.top, y2: bottom }),
    );
    fill(this.plot, drawing, pointed != null && this.readout(pointed, xs[pointed] < width / 2 ? "right" : "left"));
  }

  readout(index, side) {
    const write = this.format(this.digits);
    const rows = this.lines.map(({ name, colour, values }) => el("div", keyed(colour, name), el("b", write(values[index]))));
    return el(`div.readout.${side}`, el("div.faint", instant(this.times[index])), rows);
  }
}
