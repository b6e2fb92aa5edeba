import { html, number, svg } from "./dom.js";

const width = 360, height = 170, left = 46, right = 8, top = 6, bottom = 20;

// ticks returns round values that enclose low and high.
function ticks(low, high, leastStep = 0) {
  const rough = (high - low || Math.abs(high) || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(leastStep, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
  const first = Math.floor(low / step), last = Math.max(first + 1, Math.ceil(high / step));
  return Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
}

const nearest = (curve, step) => curve.reduce((a, b) => (Math.abs(b[0] - step) < Math.abs(a[0] - step) ? b : a));

// Chart draws one figure for training and for held-out data. A curve is a list of [step, value].
export class Chart {
  #readout = html("output", {});
  #plot = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" });
  #cursor = svg("line", { class: "cursor", y1: top, y2: height - bottom });
  #pointer = null; // how far across the plot the mouse is
  #curves = [];

  constructor(title) {
    this.node = html("section", { class: "chart" }, html("h2", {}, title, this.#readout), this.#plot);
    this.#plot.setAttribute("aria-label", `${title} by step`);
    this.#plot.addEventListener("pointermove", (event) => {
      const box = this.#plot.getBoundingClientRect();
      this.#point((((event.clientX - box.left) / box.width) * width - left) / (width - left - right));
    });
    this.#plot.addEventListener("pointerleave", () => this.#point(null));
  }

  draw(train, heldOut = []) {
    this.#curves = [train, heldOut];
    const values = [...train, ...heldOut].map(([, value]) => value);
    const levels = ticks(Math.min(...values), Math.max(...values));
    const y = (value) => height - bottom - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (height - top - bottom);
    const line = (curve, kind, dots) =>
      svg("g", { class: kind },
        svg("polyline", { points: curve.map(([step, value]) => `${this.#x(step)},${y(value)}`).join(" ") }),
        ...dots.map(([step, value]) => svg("circle", { cx: this.#x(step), cy: y(value), r: 2.5 })));
    this.#plot.replaceChildren(
      ...levels.flatMap((level) => [
        svg("line", { x1: left, x2: width - right, y1: y(level), y2: y(level) }),
        svg("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, number(level)),
      ]),
      ...ticks(0, this.#last, 1)
        .filter((step) => step <= this.#last)
        .map((step) => svg("text", { x: this.#x(step), y: height - 3, "text-anchor": "middle" }, number(step))),
      line(train, "train", train.slice(-1)),
      line(heldOut, "held-out", heldOut.length > 40 ? [] : heldOut),
      this.#cursor,
    );
    this.#point(this.#pointer);
  }

  get #last() {
    return this.#curves[0].at(-1)[0];
  }

  #x(step) {
    return left + (step / this.#last) * (width - left - right);
  }

  // point shows the values under the mouse, or else the latest.
  #point(across) {
    this.#pointer = across;
    const [train, heldOut] = this.#curves;
    const [step, value] = nearest(train, (across ?? 1) * this.#last);
    this.#readout.replaceChildren(across === null ? "" : `step ${step} · `, html("span", { class: "train" }, number(value)));
    if (heldOut.length > 0) {
      this.#readout.append(" · ", html("span", { class: "held-out" }, `held out ${number(nearest(heldOut, step)[1])}`));
    }
    this.#cursor.setAttribute("x1", this.#x(step));
    this.#cursor.setAttribute("x2", this.#x(step));
    this.#cursor.setAttribute("visibility", across === null ? "hidden" : "visible");
  }
}
