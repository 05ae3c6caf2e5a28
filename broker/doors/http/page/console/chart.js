// One rate over time. The plot spans what has been seen, up to two minutes.

import { h, put, svg } from "../dom.js";
import { compact } from "../format.js";

export const WINDOW_SECONDS = 120;
const LEAST_SECONDS = 15;
const WIDTH = 100;
const HEIGHT = 100;

export class Chart {
  #title;
  #value = h("b");
  #total = h("span.hint");
  #scale = h("span.scale");
  #since = h("span");
  #plot = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" });

  /**
   * @param {string} title
   * @param {string} unit
   * @param {string} tone
   */
  constructor(title, unit, tone) {
    this.#title = title;
    this.element = h("figure.chart", { "data-tone": tone },
      h("figcaption", null, h("span", null, title), this.#total),
      h("p.value", null, this.#value, unit),
      h(".plot", null, this.#scale, this.#plot),
      h(".axis", null, this.#since, h("span", null, "now")),
    );
  }

  /**
   * @param {number[][]} points Each is [seconds before now, rate], the oldest first.
   * @param {number} total
   */
  draw(points, total) {
    const peak = Math.max(0, ...points.map(([, rate]) => rate));
    const top = roundUp(peak);
    const seconds = Math.max(LEAST_SECONDS, points[0]?.[0] ?? 0);
    const latest = points.at(-1)?.[1];
    /** @param {number[]} point */
    const place = ([age, rate]) => `${WIDTH * (1 - age / seconds)},${HEIGHT * (1 - rate / top)}`;
    const line = points.map(place).join(" ");
    this.#since.textContent = `${Math.round(seconds)} s ago`;
    this.#value.textContent = latest === undefined ? "–" : compact(latest);
    this.#total.textContent = `${compact(total)} in all`;
    this.#scale.textContent = compact(top);
    this.#plot.setAttribute("aria-label", `${this.#title}: at most ${compact(peak)} a second`);
    this.element.toggleAttribute("data-quiet", peak === 0);
    this.element.toggleAttribute("data-active", Boolean(latest));
    put(this.#plot, points.length > 0 && [
      svg("polygon", { points: `${place([points[0][0], 0])} ${line} ${place([0, 0])}` }),
      svg("polyline", { points: line }),
    ]);
  }
}

/** @param {number} value */
function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return decade * ([1, 2, 5].find((step) => step * decade >= value) ?? 10);
}
