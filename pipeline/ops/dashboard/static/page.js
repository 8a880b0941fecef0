// Asks the worker for its status while the page is in view, and gives the verdict.

import { byId, el, fill, prose, tag } from "./dom.js";
import { showQuality } from "./quality.js";
import { showStatus } from "./status.js";
import { ago, counted } from "./wording.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const VERDICTS = { healthy: "Healthy", warning: "Needs attention", critical: "Unhealthy", unknown: "Reading Kafka…" };

let span = "all";
let timer;
let asked = 0;
/** When Kafka was last read, on this browser's clock, which may differ from the worker's. */
let readMs = null;

function showHealth(verdict, headline, findings, summary) {
  const item = ({ severity, summary, next_step: step }) => el("li", tag(severity, severity), el("div", el("b", summary), el("p", prose(step))));
  byId("health").className = verdict;
  document.title = `${headline} · pctr`;
  fill(byId("verdict"), headline);
  fill(byId("findings"), summary && el("p", summary), findings.length && el("ul", findings.map(item)));
}

function showAge(isOld) {
  document.body.classList.toggle("old", isOld);
  fill(byId("updated"), readMs && `${isOld ? "Last known state, from" : "Updated"} ${ago(readMs, Date.now())}`);
}

function showSpans({ spans, span: shown }) {
  const button = (name) => {
    const element = Object.assign(el("button", name), { value: name });
    element.setAttribute("aria-pressed", name === shown);
    return element;
  };
  fill(byId("spans"), spans.map(button));
}

function show(status) {
  const { verdict, findings } = status.health;
  const problems = findings.filter((finding) => finding.severity !== "notice").length;
  const summary = verdict === "healthy" && !findings.length && "Every role is keeping up, and no check has found a problem.";
  showHealth(verdict, VERDICTS[verdict] + (problems > 1 ? `: ${counted(problems, "problem")}` : ""), findings, summary);
  readMs = status.read_ms && Date.now() - (status.now_ms - status.read_ms);
  showAge(Boolean(status.kafka_error));
  fill(byId("where"), `${status.prefix}* on ${status.bootstrap_servers}`);
  showStatus(status);
  if (status.history) {
    byId("quality").hidden = byId("arms").hidden = false;
    showSpans(status.history);
    showQuality(status.history);
  }
}

async function fetchStatus() {
  // The page's own address may hold a password, which fetch refuses, so this is not relative to it.
  const address = new URL(`v1/status?history=${span}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`It answered with status ${response.status}.`);
  return response.json();
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) {
    // A verdict in the title of a hidden tab would go out of date.
    document.title = "pctr";
    return;
  }
  const turn = ++asked;
  const status = await fetchStatus().catch((error) => error);
  if (turn !== asked) return;
  timer = setTimeout(refresh, REFRESH_MS);
  if (!(status instanceof Error)) return show(status);
  const summary = status.name === "Error" ? status.message : "The page cannot reach it, and keeps trying.";
  const next_step = "Check that it is running. `pctr status` needs only Kafka.";
  showHealth("critical", "This worker does not answer", [{ severity: "critical", summary, next_step }]);
  showAge(true);
}

byId("spans").addEventListener("click", ({ target }) => {
  span = target.value ?? span;
  refresh();
});
document.addEventListener("visibilitychange", refresh);
refresh();
