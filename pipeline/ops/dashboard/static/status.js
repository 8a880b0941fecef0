// Shows what `pctr status` says: lag, clocks, versions, events and dead letters.

import { sparkline } from "./chart.js";
import { bar, byId, el, fact, fill, keyed, prose, table, tag } from "./dom.js";
import { UNDEFINED, ago, count, counted, fixed, instant, length, sum } from "./wording.js";

const LAG_UNITS = { ingest: "record", join: "record", train: "instance", score: "request", monitor: "record" };
const OUTCOMES = ["used", "pending", "duplicate", "ignored", "unmatched", "rejected"];
const INSTANCES = { negative: "Negatives", positive: "Positives", session_pair: "Session pairs", pseudo_pair: "Pseudo-pairs" };
const READINGS_KEPT = 60;
const READINGS_IN_RATE = 5;

/** The lags and event counts that have been seen since the page was opened. */
const readings = [];

function eventsPerSecond() {
  const [first, last] = [readings.at(-READINGS_IN_RATE) ?? readings[0], readings.at(-1)];
  return first === last ? null : (1000 * Math.max(0, last.events - first.events)) / (last.timeMs - first.timeMs);
}

function showLag(status) {
  if (readings.at(-1)?.timeMs !== status.read_ms) {
    readings.push({ timeMs: status.read_ms, lag: status.lag, events: sum(Object.values(status.events).map((of) => of.read)) });
    readings.splice(0, readings.length - READINGS_KEPT);
  }
  const tile = ([role, lag]) => {
    const { wait_ms: waitMs, committed_ms: committedMs } = status.processes[role];
    const { severity } = status.health.findings.find((finding) => finding.subject === role) ?? {};
    const note = waitMs ? `waiting over ${length(waitMs)}` : committedMs ? `worked ${ago(committedMs, status.read_ms)}` : "has not run";
    return el(
      `div.role.${severity ?? (committedMs ? "healthy" : "unknown")}`,
      el("h3", el("i.dot"), role),
      el("p.amount", count(lag), el("span.faint", ` ${LAG_UNITS[role]}${lag === 1 ? "" : "s"}`)),
      sparkline(readings.map((reading) => reading.lag[role]), Math.max(readings.length, READINGS_KEPT / 4)),
      el("p.note", note),
    );
  };
  fill(byId("lag"), Object.entries(status.lag).map(tile));

  const { release_ms: releaseMs, expiry_ms: expiryMs, last_event_ms: lastEventMs } = status.clock;
  const gapMs = status.read_ms - releaseMs;
  const gap = el("span.faint", ` ${length(Math.abs(gapMs))} ${gapMs < 0 ? "ahead" : "behind"}`);
  fill(
    byId("clocks"),
    fact("Release clock, UTC", releaseMs == null ? "not started" : [instant(releaseMs), gap]),
    fact("Expiry clock, UTC", expiryMs == null ? "not started" : instant(expiryMs)),
    fact("Last event", ago(lastEventMs, status.read_ms)),
    fact("Events a second", count(eventsPerSecond())),
  );
}

function showVersions(status) {
  const [manifests, serving, pins] = [status.models, status.serving, status.pins].map((of) => new Map(Object.entries(of ?? {})));
  const row = (model) => {
    const [manifest, served] = [manifests.get(model), serving.get(model)];
    const [pinned, held] = [pins.get(model) ?? served?.pinned, manifest ? manifest.held : served?.held];
    const isStale = served && (status.kafka_error || status.health.findings.some((of) => of.check === "stale_model" && of.subject === model));
    const states = [
      isStale && tag("critical", served.stale_ms ? `stale for ${length(served.stale_ms)}` : "stale"),
      pinned != null && tag("warning", `pinned to ${pinned}`),
      held && [tag("warning", "newest held"), el("span.reason", held)],
    ].filter(Boolean);
    const newest = Math.max(manifest?.version ?? 0, served?.newest ?? 0);
    const version = (number, publishedMs) => [el("b", String(number)), publishedMs && el("span.age", ` ${ago(publishedMs, status.now_ms)}`)];
    // A worker that does not score shows what scorers ought to have.
    const serves = served?.version ?? pinned ?? (held ? manifest.last_good?.version : newest);
    return [
      model,
      el("td.text", states.length ? states : newest ? tag("healthy", "up to date") : tag("unknown", "nothing learned yet")),
      serves ? version(serves, served?.published_ms) : "the prior",
      newest ? version(newest, Math.max(manifest?.published_ms ?? 0, served?.newest_published_ms ?? 0)) : UNDEFINED,
      instant(manifest?.event_time),
      fixed(4)(manifest?.metrics.nrig),
      fixed(3)(manifest?.metrics.auc),
    ];
  };
  const models = [...new Set([...serving.keys(), ...manifests.keys()])];
  const titles = ["Model", el("th.text", "State"), "Served", "Newest", "Learned up to", "NRIG in training", "AUC in training"];
  fill(byId("version-table"), models.length ? table(titles, models.map(row)) : el("p.empty", "No version yet. The first comes once an ad has been shown."));
}

const amount = (value) => el(value ? "td" : "td.faint", count(value));

function showEvents(status) {
  const streams = Object.values(status.events);
  const rows = [
    [el("th", "read"), ...streams.map((of) => el("td", count(of.read), bar(OUTCOMES.map((name) => [name, (100 * of[name]) / of.read]))))],
    ...OUTCOMES.map((name) => [keyed(name, name), ...streams.map((of) => amount(of[name]))]),
    [el("th.faint", "also late"), ...streams.map((of) => amount(of.late))],
  ];
  fill(byId("event-table"), table(["", "Requests", "Impressions", "Engagements"], rows));
  fill(byId("instance-counts"), Object.entries(INSTANCES).map(([kind, title]) => fact(title, count(status.instances[kind]))));
  const named = (title, totals) => {
    const names = Object.entries(totals).toSorted(([, a], [, b]) => b - a);
    return names.length ? [title, names.map(([name, total], index) => [index && ", ", el("bdi", name), ` (${count(total)})`]), ". "] : [];
  };
  fill(byId("ignored"), named("Ignored kinds: ", status.ignored_kinds), named("Types that no stream claims: ", status.unclaimed_types));
}

function showDeadLetters(status) {
  const letters = Object.entries(status.rejected_reasons)
    .flatMap(([stream, reasons]) => Object.entries(reasons).map(([reason, total]) => ({ stream, reason, total })))
    .toSorted((a, b) => b.total - a.total);
  if (!letters.length) return fill(byId("letter-table"), el("p.empty", "None. No event has been rejected."));
  const row = ({ stream, reason, total }) => [
    el("code", reason),
    el("td.text", stream),
    amount(status.recent.rejected_reasons[stream]?.[reason] ?? 0),
    count(total),
  ];
  const advice = `${counted(sum(letters.map((of) => of.total)), "event")} in all. \`pctr dead-letters\` shows them, and resends them once mended.`;
  fill(byId("letter-table"), table(["Reason", el("th.text", "Stream"), "Lately", "In all"], letters.map(row)), el("p.note", prose(advice)));
}

export function showStatus(status) {
  const isRead = "events" in status;
  for (const id of ["pipeline", "events", "instances", "dead-letters"]) byId(id).hidden = !isRead;
  byId("versions").hidden = !isRead && !Object.keys(status.serving).length;
  showVersions(status);
  if (isRead) [showLag, showEvents, showDeadLetters].forEach((show) => show(status));
}
