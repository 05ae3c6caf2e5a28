// This station's parts, the other stations of its mesh, and its uplinks.

import { api } from "../api.js";
import { h } from "../dom.js";
import { compact, moment, size, whole } from "../format.js";
import { chip, command } from "../widgets.js";
import { block, dim, figures, loss, table } from "./parts.js";

/** @type {import("./console.js").Screen} */
export const network = async () => {
  /** @type {[Api.About, Api.MeshStation[], Api.UplinkInfo[]]} */
  const [about, mesh, uplinks] = await Promise.all([api("GET", "/station"), api("GET", "/mesh"), api("GET", "/uplinks")]);
  /** @param {string} state */
  const toneOf = (state) => (state === "up" ? "good" : state === "joining" ? "warn" : "bad");
  const forwarded = uplinks.flatMap(({ name, streams = {} }) => Object.entries(streams).map(([stream, each]) => ({ ...each, name, stream })));
  return () => [
    figures({
      URL: h("code", null, about.url.split("?")[0]),
      Version: about.version,
      ...Object.fromEntries(Object.entries(about.health).map(([part, up]) => [part[0].toUpperCase() + part.slice(1), chip(up ? "good" : "bad", up ? "up" : "down")])),
    }),
    about.problems?.map((problem) => h("p.notice", null, problem)),
    block("Uplinks", dim("backlog is the records that have yet to cross"), table("Station|Side|State|>Round trip|>Backlog|>Missed records|>Lost events", uplinks.map((each) => ({
      key: `${each.side} ${each.name}`,
      tone: toneOf(each.state),
      cells: [
        h("bdi", null, each.name),
        each.side,
        [chip(toneOf(each.state), each.state), " ", each.since && dim(`since ${moment(each.since)}`), each.error && h("p.problem", null, each.error)],
        each.round_trip == null ? "" : `${compact(each.round_trip * 1000)} ms`,
        whole(each.backlog ?? 0),
        loss(each.missed ?? 0),
        [loss(each.lost ?? 0), each.unconfirmed ? dim(` and ${whole(each.unconfirmed)} unconfirmed`) : ""],
      ],
    })), ["This station has no uplink and no leaf. For a leaf, make a key:", command("station keys create plant7 --leaf")])),
    forwarded.length > 0 && block("Streams that cross", null, table("Stream|Station|Mode|>Lag|>Missed", forwarded.map(({ name, stream, mode, lag = 0, missed = 0, error }) => ({
      key: `${name} ${stream}`,
      tone: error ? "bad" : undefined,
      cells: [[stream, error && h("p.problem", null, error)], h("bdi", null, name), mode, whole(lag), loss(missed)],
    })))),
    block("Mesh", dim("the other stations on this store"), table("Station|State|>Subscriptions|>Backlog", mesh.map((each, at) => ({
      key: `${at} ${each.address}`,
      tone: toneOf(each.state),
      cells: [h("code", null, each.address), chip(toneOf(each.state), each.state), whole(each.subscriptions ?? 0), size(each.backlog_bytes ?? 0)],
    })), "There is no other.")),
  ];
};
