// A review's finding in full, with its answers. The panel has only the start of each.

import { api } from "./api.js";
import { h } from "./dom.js";
import { dialog, field } from "./widgets.js";

const SEVERITY_TONES = new Map([["blocker", "bad"], ["major", "warn"]]);

export function findingFacts({ severity, file, line, author }) {
  return [
    h("span.chip", { "data-tone": SEVERITY_TONES.get(severity) ?? "plain" }, severity),
    file ? h("code", { title: file }, line ? `${file}:${line}` : file) : h("bdi", null, author.name),
  ];
}

export async function showFinding(room, id) {
  const finding = (await api("GET", `${room.path}/findings`)).find((each) => each.id === id);
  const remark = ({ author, text }) =>
    h(".remark", null, h("b", null, h("bdi", null, author.name)), h("p", { dir: "auto" }, text));
  dialog({
    title: `Finding ${id}`,
    action: "Answer",
    content: [
      h(".facts", null, findingFacts(finding)),
      [finding, ...finding.answers].map(remark),
      field("Your answer", { name: "text", required: true }),
    ],
    submit: ({ text }) => api("POST", `${room.path}/findings/${id}/answers`, { text }),
  });
}
