import { Chart } from "./chart.js";
import { html, number } from "./dom.js";

const pause = 1000; // milliseconds between two looks at the run
const byId = (id) => document.getElementById(id);
const count = (n) => Array.from({ length: n }, (_, i) => i);
const chip = (stream) => html("span", { class: "stream chip", "--stream": stream }, stream);
const gibibytes = (bytes) => (bytes / 2 ** 30).toFixed(1);

const charts = Object.entries({
  ce: "Cross-entropy",
  diversity: "Diversity, D",
  bt: "Barlow Twins",
  grad_norm: "Gradient norm",
  lr: "Learning rate",
  tokens_per_s: "Tokens a second",
}).map(([figure, title]) => [figure, new Chart(title)]);

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function timeLeft({ state, step, steps, metrics, settings }) {
  const rates = metrics.slice(-20).map((record) => record.tokens_per_s).filter(Boolean);
  if (state !== "training" || rates.length === 0) return "–";
  const secondsPerToken = rates.reduce((sum, rate) => sum + 1 / rate, 0) / rates.length;
  return duration((steps - step) * settings.batch * settings.seq_len * secondsPerToken);
}

function showState(state) {
  byId("state").textContent = byId("state").dataset.state = state;
}

function showHeadline(run) {
  const { streams, rank, batch, seq_len: length, precision } = run.settings;
  const last = run.metrics.at(-1) ?? {};
  document.title = `${run.step}/${run.steps} · ndl`;
  showState(run.state);
  byId("model").textContent = run.model;
  byId("settings").textContent = `P = ${streams} · rank ${rank} · ${batch} rows of ${length} · ${precision} · ${run.out}`;
  byId("progress").value = run.steps ? run.step / run.steps : 0;
  const figures = {
    Step: `${number(run.step)} / ${number(run.steps || undefined)}`,
    Loss: number(last.loss),
    "Diversity, D": number(last.diversity),
    "Tokens a second": number(last.tokens_per_s),
    "Time left": timeLeft(run),
    "Last checkpoint": run.saved ? `step ${number(run.saved)}` : "–",
  };
  byId("headline").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}

function showCharts({ curves, held_out_curves: heldOut }) {
  const shown = charts.filter(([figure]) => curves[figure]);
  if (byId("charts").childElementCount !== shown.length) byId("charts").replaceChildren(...shown.map(([, chart]) => chart.node));
  for (const [figure, chart] of shown) chart.draw(curves[figure], heldOut[figure]);
}

function showStreams({ weights, similarity }) {
  byId("weights-card").hidden = byId("similarity-card").hidden = !weights;
  if (!weights) return;
  const streams = count(weights.length);
  const full = Math.max(2 / weights.length, ...weights);
  byId("weights").replaceChildren(
    ...weights.map((weight, stream) =>
      html("div", { class: "row stream", "--stream": stream, "--share": weight / full, "--even": 1 / weights.length / full },
        chip(stream), html("div", { class: "track" }), weight.toFixed(3))),
  );
  const pairs = streams.flatMap((i) => streams.slice(i + 1).map((j) => `${i} ${j}`));
  const cell = (i, j) => {
    const value = similarity[pairs.indexOf(`${Math.min(i, j)} ${Math.max(i, j)}`)];
    return html("td", { "--share": value ?? 0 }, value?.toFixed(2) ?? "");
  };
  byId("similarity").replaceChildren(
    html("tr", {}, html("th", {}), ...streams.map((j) => html("th", { scope: "col" }, chip(j)))),
    ...streams.map((i) => html("tr", {}, html("th", { scope: "row" }, chip(i)), ...streams.map((j) => cell(i, j)))),
  );
}

function deviceCells(worker, { backend, index, name, state, place, reading }) {
  return {
    Worker: [worker.name],
    Device: [backend === "cpu" ? name : `GPU ${index} · ${name}`],
    State: [html("span", { class: "badge", "data-state": state }, state), html("div", { class: "failure" }, reading?.failure ?? "")],
    Team: place && [place.team],
    Streams: place && count(place.streams.len).map((i) => chip(place.streams.first + i)),
    Busy: reading && [`${reading.utilization}%`],
    Memory: reading && [`${gibibytes(reading.memory_used)} / ${gibibytes(reading.memory_total)} GiB`],
    Temperature: reading && [`${reading.celsius} °C`],
    Power: reading && [`${Math.round(reading.watts)} W`],
  };
}

function showDevices({ workers }) {
  const rows = workers.flatMap((worker) => worker.devices.map((device) => deviceCells(worker, device)));
  const columns = Object.keys(rows[0] ?? {}).filter((column) => rows.some((row) => row[column]));
  byId("devices").replaceChildren(
    html("tr", {}, ...(rows.length ? columns : ["No worker has joined."]).map((column) => html("th", { scope: "col" }, column))),
    ...rows.map((row) => html("tr", {}, ...columns.map((column) => html("td", {}, ...(row[column] ?? []))))),
  );
}

// The log is left alone while nothing happens, so that its text can be selected.
let lastEvent;

function showEvents({ events }) {
  if (lastEvent === (lastEvent = events.at(-1)?.time)) return;
  byId("events").replaceChildren(
    ...events.toReversed().map(({ time, text }) =>
      html("li", {}, html("time", { datetime: time }, new Date(time).toLocaleTimeString()), html("span", {}, text))),
  );
}

async function look() {
  // The address is spelled out since fetch refuses one that inherits a password from the page's.
  const response = await fetch(new URL("status.json", location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

for (let seen = new Date(); ; await new Promise((resolve) => setTimeout(resolve, pause))) {
  const run = await look().catch(() => null);
  byId("lost").hidden = run !== null;
  if (run) {
    seen = new Date();
    for (const show of [showHeadline, showCharts, showStreams, showDevices, showEvents]) show(run);
  } else {
    showState("no answer");
    byId("lost").textContent =
      `The coordinator has not answered since ${seen.toLocaleTimeString()}: the run is done, stopped or out of reach. This is how it stood then.`;
  }
}
