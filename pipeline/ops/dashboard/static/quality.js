// Shows the monitor's figures: quality by model, and traffic by arm.

import { Chart } from "./chart.js";
import { byId, el, fill, keyed, prose, table } from "./dom.js";
import { count, counted, fixed, length, percent, sum } from "./wording.js";

const COLOURS = 6;
// A point is a weighted mean of neighbouring buckets, so that it rests on about this many clicks.
const CLICKS_PER_POINT = 400;
const MOST_SMOOTHED = 12;
const NO_ARM = "(none)";

// A measure is a ratio of two sums, so that buckets can be put together.
const weighted = (name, weight) => (of) => (of[name] == null ? [0, 0] : [of[name] * of[weight], of[weight]]);
const MODEL_MEASURES = [
  { title: "NRIG", hint: "higher is better", format: fixed, digits: 3, reference: 0, around: [0.01], parts: weighted("nrig", "shown") },
  { title: "AUC", hint: "0.5 is a guess", format: fixed, digits: 3, reference: 0.5, around: [0.6], parts: weighted("auc", "clicks") },
  { title: "Calibration", hint: "predicted ÷ seen", format: fixed, digits: 2, reference: 1, around: [0.8, 1.2], ceiling: 4, parts: (of) => [of.predicted, of.clicks] },
];
const ARM_MEASURES = [
  { title: "CTR", hint: "clicks per impression", format: percent, digits: 2, unit: 100, reference: 0, parts: (of) => [of.clicks, of.impressions] },
  { title: "RPMq", hint: "revenue per 1,000 requests", format: fixed, digits: 2, reference: 0, parts: (of) => [1000 * of.revenue, of.requests] },
  { title: "Ads per request", format: fixed, digits: 2, reference: 0, parts: (of) => [of.ads, of.requests] },
];
const chartsIn = (id, measures) => measures.map((measure) => [new Chart(byId(id), measure), measure.parts]);
const [modelCharts, armCharts] = [chartsIn("model-charts", MODEL_MEASURES), chartsIn("arm-charts", ARM_MEASURES)];

/** The busiest get a colour each, in the order of their names, so that colours stay put. The rest are not drawn. */
function withColours(history, group, size) {
  const entries = Object.entries(history[group]).filter(([, figures]) => size(figures));
  const drawn = new Set(entries.toSorted(([, a], [, b]) => size(b) - size(a)).slice(0, COLOURS).map(([name]) => name));
  const rank = (name) => (drawn.has(name) ? 2 : 0) + (name === "default");
  const ordered = entries.toSorted(([a], [b]) => rank(b) - rank(a) || a.localeCompare(b));
  return ordered.map(([name, figures], index) => ({
    name,
    figures,
    colour: index < COLOURS ? `colour${index}` : "undrawn",
    within: (bucket) => Object.hasOwn(bucket[group], name) && bucket[group][name],
  }));
}

/** Draws each chart, and says over how long its points are averaged. */
function plot(charts, history, drawn) {
  const { series, bucket_ms: bucketMs } = history;
  const [firstMs, lastMs] = [series[0]?.time_ms ?? 0, series.at(-1)?.time_ms ?? -bucketMs];
  const times = Array.from({ length: (lastMs - firstMs) / bucketMs + 1 }, (_, index) => firstMs + index * bucketMs);
  const buckets = new Map(series.map((bucket) => [bucket.time_ms, bucket]));
  const clicksPerBucket = sum(drawn.map(({ figures }) => figures.clicks)) / drawn.length / series.length;
  const width = Math.max(1, Math.min(MOST_SMOOTHED, Math.ceil(series.length / 4), Math.ceil(CLICKS_PER_POINT / clicksPerBucket) || 1));

  for (const [chart, partsOf] of charts) {
    const lineOf = ({ name, colour, within }) => {
      const parts = times.map((timeMs) => buckets.has(timeMs) && within(buckets.get(timeMs))).map((of) => of && partsOf(of));
      const averaged = (_, index) => {
        const window = parts.slice(Math.max(0, index + 1 - width), index + 1).filter(Boolean);
        const [above, below] = [0, 1].map((side) => sum(window.map((each) => each[side])));
        return below ? above / below : null;
      };
      return { name, colour, values: parts.map(averaged).slice(width - 1) };
    };
    chart.show(times.slice(width - 1), drawn.map(lineOf));
  }
  return `Each point covers ${length(width * bucketMs)}.`;
}

const qualityCells = (of) => [fixed(4)(of.nrig), fixed(3)(of.auc), fixed(2)(of.calibration)];

function showModels(history) {
  const { served, left_out: leftOut } = history.total;
  const models = withColours(history, "models", (of) => of.shown);
  const asServed = served.shown ? [{ name: "as served", colour: "served", figures: served, within: (bucket) => bucket.total.served }] : [];
  const rows = [...models, ...asServed];
  const backfill = leftOut
    ? `${counted(leftOut, "shown ad")} ${leftOut === 1 ? "is" : "are"} left out: in a backfill, a version may already have seen the label.`
    : "";

  byId("model-quality").hidden = !rows.length;
  byId("no-quality").hidden = rows.length > 0;
  fill(byId("no-quality"), prose(`No figures yet. ${backfill || "They appear once the `monitor` role has seen ads that were scored and then shown."}`));
  const points = plot(modelCharts, history, [...models.slice(0, COLOURS), ...asServed]);
  const row = ({ name, colour, figures: of }) => [keyed(colour, name), ...qualityCells(of), fixed(4)(of.log_loss), count(of.shown), count(of.clicks)];
  fill(byId("model-table"), table(["Model", "NRIG", "AUC", "Calibration", "Log loss", "Shown", "Clicks"], rows.map(row)));
  fill(
    byId("quality-note"),
    `By the request's time, in UTC. ${points} The newest ads wait for clicks, so their calibration is high. `,
    asServed.length && "“As served” is the pctr in the request event. ",
    models.some(({ figures }) => figures.auc === 0.5) && "An AUC of just 0.5 is the prior's, which scores until there is a first version. ",
    backfill,
  );
}

function showArms(history) {
  const arms = withColours(history, "arms", (of) => of.requests + of.impressions);
  byId("arm-quality").hidden = !arms.length;
  byId("no-arms").hidden = arms.length > 0;
  const points = plot(armCharts, history, arms.slice(0, COLOURS));
  const row = ({ name, colour, figures: of }) => [
    keyed(colour, name),
    percent(2)(of.ctr),
    fixed(2)(of.rpmq),
    fixed(2)(of.ads_per_request),
    ...qualityCells(of.served),
    [count(of.requests), el("span.share", percent(0)(of.requests / (history.total.requests || 1)))],
  ];
  fill(byId("arm-table"), table(["Arm", "CTR", "RPMq", "Ads per request", "NRIG", "AUC", "Calibration", "Requests"], arms.map(row)));
  const advice = arms.every(({ name }) => name === NO_ARM)
    ? "No request names an arm. To run an A/B test, add `[arms.NAME]` to the settings, or send `arm` in your requests."
    : "A gap here may be chance: `pctr experiment` gives intervals and a verdict.";
  fill(byId("arm-note"), prose(`${points} ${advice}`));
}

export function showQuality(history) {
  showModels(history);
  showArms(history);
}
