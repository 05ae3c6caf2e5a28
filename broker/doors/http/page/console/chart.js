// One rate over time. The plot spans what the station has kept, up to ten minutes.

import { h, svg } from "../dom.js";
import { compact } from "../format.js";

const LEAST_SECONDS = 10;

/**
 * @param {{title: string, unit: string, tone: string, total: number}} about
 * @param {number[][]} points Each is [seconds before the newest, rate], the oldest first.
 */
export function chart({ title, unit, tone, total }, points) {
  const peak = Math.max(0, ...points.map(([, rate]) => rate));
  const decade = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  const top = decade * ([1, 2, 5].find((step) => step * decade >= peak) ?? 10);
  const seconds = Math.max(LEAST_SECONDS, points[0]?.[0] ?? 0);
  const latest = points.at(-1)?.[1];
  /** @param {number[]} point */
  const place = ([age, rate]) => `${(100 * (1 - age / seconds)).toFixed(2)},${(100 * (1 - rate / top)).toFixed(1)}`;
  const line = points.map(place).join(" ");
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}: at most ${compact(peak)} a second` };
  return h("figure.chart", { "data-tone": tone, "data-quiet": peak === 0, "data-active": Boolean(latest) },
    h("figcaption", null, h("span", null, title), h("span.hint", null, `${compact(total)} in all`)),
    h("p.value", null, h("b", null, latest === undefined ? "–" : compact(latest)), unit),
    h(".plot", null, h("span.scale", null, compact(top)), svg("svg", frame, points.length > 0 && [
      svg("polygon", { points: `${place([points[0][0], 0])} ${line} ${place([0, 0])}` }),
      svg("polyline", { points: line }),
    ])),
    h(".axis", null, h("span", null, seconds < 120 ? `${Math.round(seconds)} s ago` : `${Math.round(seconds / 60)} min ago`), h("span", null, "now")));
}
