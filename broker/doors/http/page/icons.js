import { svg } from "./dom.js";

/** @type {(x: number, y: number, r: number) => string} */
const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  attach: "M17.5 9.5l-6.8 6.8a4.2 4.2 0 0 1-6-6l7-7a2.8 2.8 0 0 1 4 4l-6.9 6.9a1.4 1.4 0 0 1-2-2L13 6",
  back: "M12 4l-6 6 6 6",
  bell: "M5 14V9a5 5 0 0 1 10 0v5l1.5 1.5h-13zM8.5 18h3",
  check: "M4 10.5l4 4 8-9",
  close: "M5 5l10 10M15 5L5 15",
  commit: `${ring(10, 10, 3)}M2 10h5M13 10h5`,
  copy: "M7 7h9v10H7zM4 13V3h9",
  down: "M10 4v12M5 11l5 5 5-5",
  edit: "M3.5 16.5l.8-3.6 9.4-9.4 2.8 2.8-9.4 9.4zM11.8 5.4l2.8 2.8",
  file: "M5 2.5h6l4 4v11H5zM11 2.5v4h4",
  gauge: "M3.9 15.5a7.5 7.5 0 1 1 12.2 0M10 11.5L13 7",
  hash: "M8 3L6.5 17M13.5 3L12 17M3.5 7.5H17M3 12.5h13.5",
  home: "M3 9.5L10 3l7 6.5M5 8.5V17h10V8.5",
  inbox: "M2.5 11l2.5-7h10l2.5 7v5h-15zM2.5 11H7l1 2h4l1-2h4.5",
  invite: `${ring(8, 7, 3)}M2.5 17a5.5 5.5 0 0 1 11 0M16 6v5M13.5 8.5h5`,
  leave: "M8 3H4v14h4M13 6l4 4-4 4M17 10H8",
  link: "M8.5 11.5l3-3M9 6l1.3-1.3a3.5 3.5 0 0 1 5 5L14 11M11 14l-1.3 1.3a3.5 3.5 0 0 1-5-5L6 9",
  lock: "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3",
  menu: "M3 5h14M3 10h14M3 15h14",
  more: `${ring(4, 10, 0.7)}${ring(10, 10, 0.7)}${ring(16, 10, 0.7)}`,
  panel: "M2.5 4h15v12h-15zM12.5 4v12",
  pause: "M7 4v12M13 4v12",
  people: `${ring(7.5, 7, 2.8)}M2 16.5a5.5 5.5 0 0 1 11 0M13 4.4a2.8 2.8 0 0 1 0 5.2M15 12a5.5 5.5 0 0 1 3 4.5`,
  pin: "M7 3h6M8 3v5l-3 4h10l-3-4V3M10 12v5.5",
  play: "M6 4l10 6-10 6z",
  plus: "M10 4v12M4 10h12",
  pulse: "M2 10h3.5L8 4l4 12 2.5-6H18",
  reply: "M8 4L3 9l5 5M3 9h8a6 6 0 0 1 6 6v1",
  search: `${ring(9, 9, 5.5)}M13 13l4 4`,
  smile: `${ring(10, 10, 7.5)}M7 12a3.6 3.6 0 0 0 6 0M7.5 7.5v.5M12.5 7.5v.5`,
  theme: "M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z",
  thread: "M3 4h14v9.5H9L5.5 17v-3.5H3z",
  trash: "M3.5 5.5h13M8 5.5V3h4v2.5M5 5.5L6 17h8l1-11.5",
  unread: "M2.5 5h15v10.5h-15zM2.5 5.5L10 11l7.5-5.5",
  up: "M10 16V4M5 9l5-5 5 5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const frame = { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" };
  return svg("svg", frame, svg("path", { d: PATHS[name] }));
}
