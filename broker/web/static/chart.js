// One rate over the last two minutes.

import { h, put, svg } from "./dom.js";
import { compact } from "./format.js";

export const WINDOW_SECONDS = 120;
const HEIGHT = 100;

export class Chart {
  #title;
  #value = h("b");
  #total = h("span.hint");
  #scale = h("span.scale");
  #plot = svg("svg", { viewBox: `0 0 ${WINDOW_SECONDS} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" });

  constructor(title, unit, tone) {
    this.#title = title;
    this.element = h("figure.chart", { "data-tone": tone },
      h("figcaption", null, h("span", null, title), this.#total),
      h("p.value", null, this.#value, unit),
      h(".plot", null, this.#scale, this.#plot),
      h(".axis", null, h("span", null, "2 min ago"), h("span", null, "now")),
    );
  }

  // `points` are [seconds before now, rate], the oldest first.
  draw(points, total) {
    const peak = Math.max(0, ...points.map(([, rate]) => rate));
    const top = roundUp(peak);
    const line = points.map(([age, rate]) => `${WINDOW_SECONDS - age},${HEIGHT - (HEIGHT * rate) / top}`).join(" ");
    const floor = (age) => `${WINDOW_SECONDS - age},${HEIGHT}`;
    this.#value.textContent = points.length ? compact(points.at(-1)[1]) : "–";
    this.#total.textContent = `${compact(total)} in all`;
    this.#scale.textContent = compact(top);
    this.#plot.setAttribute("aria-label", `${this.#title}: at most ${compact(peak)} a second`);
    this.element.toggleAttribute("data-quiet", peak === 0);
    put(this.#plot, points.length > 0 && [
      svg("polygon", { points: `${floor(points[0][0])} ${line} ${floor(0)}` }),
      svg("polyline", { points: line }),
    ]);
  }
}

function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return decade * [1, 2, 5, 10].find((step) => step * decade >= value);
}
