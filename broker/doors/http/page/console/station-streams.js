// The station view's table of streams, with a row for each group.

import { h } from "../dom.js";
import { count, whole } from "../format.js";
import { chip } from "../widgets.js";

const COLUMNS = ["Stream", "Group", "Lag", "Dead letters", "State"];

/** @param {Api.StreamInfo[]} streams */
export function streamTable(streams) {
  return [
    h("h2", null, "Streams", h("span.hint", null, "lag is the jobs that a group has not done yet")),
    h("table", null,
      h("thead", null, h("tr", null, COLUMNS.map((title) => h("th", { scope: "col" }, title)))),
      h("tbody", null, streams.flatMap((stream) =>
        stream.groups.length ? stream.groups.map((group) => row(stream, group)) : [bare(stream)])),
    ),
  ];
}

/** @param {Api.StreamInfo} stream */
function naming({ name, records }) {
  return h("td", null, name, h("span.hint", null, ` ${count(records, "record")}`));
}

/** @param {Api.StreamInfo} stream */
function bare(stream) {
  return h("tr", null, naming(stream), h("td", { colspan: 4 }, h("span.hint", null, "no groups")));
}

/**
 * @param {Api.StreamInfo} stream
 * @param {Api.GroupInfo} group
 */
function row(stream, { name, lag, held, dead_letters: dead, missed }) {
  const [tone, state] = held ? ["good", "Working"] : lag ? ["warn", "Waiting"] : ["good", "Done"];
  return h("tr", { "data-tone": tone },
    naming(stream),
    h("td", null, h("code", null, name),
      missed > 0 && h("span", { "data-lost": true }, ` missed ${whole(missed)}`)),
    h("td", null, h(".depth", null,
      h(".meter", { "--filled": Math.min(1, lag / Math.max(1, stream.records)) }),
      h("span", null, whole(lag)))),
    h("td", { "data-lost": dead > 0 }, whole(dead)),
    h("td", null, chip(tone, state)),
  );
}
