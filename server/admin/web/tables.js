// The columns of the tables.

import { bar, bytes, duration, el, figure, percent, some, sum } from "./draw.js";

export const sources = Object.entries({
  l1: "Fresh copy", redis: "Redis", sql: "SQL", lease: "Nil, to compute", stale: "Stale copy", peer: "Peer's copy",
  absent: "Known absent", bloom: "Bloom filter", fallback: "Fallback", error: "Error",
});
export const levels = { ok: "Healthy", notice: "Notice", fault: "Fault" };
export const total = (answers) => sum(Object.values(answers));

function progress(state, detail, share, colour) {
  return [el("span", state === "failed" ? "fault" : "", state), el("small", "", detail), bar([[colour, Math.min(1, share)]])];
}

function filter({ state, scanned, fill, bytes: size }) {
  const detail = state === "active" ? `${bytes(size)}, ${percent(fill, 1)} full` : `${some(scanned, "key")} scanned`;
  return progress(state, detail, fill, "bloom");
}

function warmUp({ state, scanned, done }) {
  const detail = scanned ? `${figure(done)} of ${some(scanned, "key")}` : "none by this node";
  return progress(state, detail, state === "done" ? 1 : done / scanned, "l1");
}

function audit({ right, wrong, skipped, max_age_seconds: age }) {
  const details = [age && `wrong values were up to ${duration(age)} old, or more`, skipped && `${figure(skipped)} not compared`];
  return [el("span", wrong && "fault", wrong ? `${figure(wrong)} wrong, ${figure(right)} right` : `${figure(right)} right`), el("small", "", details.filter(Boolean).join("; "))];
}

const inDatabase = ({ db }) => (db ? `in database ${db}` : "");
const bad = (rate) => (rate ? el("span", "fault", figure(rate)) : "0");

const patternColumns = (kind) => [
  [kind, (p) => [el("b", "", p.name), el("code", "", p.key), el("small", "", inDatabase(p))], "text wide"],
  ["Answered by", (p) => [bar(sources.map(([source]) => [source, p.answers[source] / total(p.answers)]))], "text"],
  ["Reads", (p) => [figure(total(p.answers))]],
];

export const loaderColumns = [
  ...patternColumns("Loader"),
  ["Rows loaded", (l) => [figure(l.found)]],
  ["No such row", (l) => [figure(l.absent)]],
  ["Failed", (l) => [bad(l.failed)]],
  ["Refused", (l) => [bad(l.refused)]],
  ["Query time", (l) => [l.query_seconds ? duration(l.query_seconds) : "–"]],
  ["Bloom filter", (l) => (l.filter ? filter(l.filter) : ["–"]), "text"],
  ["Audit", (l) => (l.audit ? audit(l.audit) : ["–"]), "text"],
  ["Warm-up", (l) => (l.warm_up ? warmUp(l.warm_up) : ["–"]), "text"],
];

export const computedColumns = [
  ...patternColumns("Pattern"),
  ...Object.entries({
    leases: "Leases", early_leases: "Early leases", waits: "Waits", saved: "Computations saved", waits_in_vain: "Waits in vain",
    unfilled: "Never filled", discarded: "SETs discarded", fills_in_memory: "Kept in memory",
  }).map(([event, title]) => [title, (c) => [figure(c.leases[event])]]),
];

const regionState = (r) => (r.up ? (r.cause ? "refuses deletes" : r.late ? "behind" : "") : r.cause ? "cut off" : "connecting");

export const regionColumns = [
  ["Region", (r) => [el("b", "", r.name)], "text wide"],
  ["State", (r) => (regionState(r) ? [el("span", "fault", regionState(r)), el("small", "", r.cause)] : ["up"]), "text"],
  ["Backlog", (r) => [figure(r.backlog)]],
  ["Lag", (r) => [r.lag_seconds ? duration(r.lag_seconds) : "–"]],
  ["Round trip", (r) => [r.up && r.round_trip_seconds ? duration(r.round_trip_seconds) : "–"]],
  ["Sent a second", (r) => [figure(r.sent)]],
];

export const plainColumns = [
  ["Pattern", (p) => [el("b", "key", p.key), el("small", "", inDatabase(p))], "text wide"],
  ["Reads", (p) => [figure(p.reads)]],
  ["Hits", (p) => [figure(p.hits)]],
  ["Misses", (p) => [figure(p.misses)]],
  ["Repeated computations", (p) => [p.repeats ? el("span", "notice", figure(p.repeats)) : "0"]],
  ["Miss to SET", (p) => [p.fill_seconds ? duration(p.fill_seconds) : "–"]],
  ["To protect it", (p) => (p.lines
    ? [el("pre", "", p.lines), el("small", "", "Only if the application can always make these values again.")]
    : [el("small", "", p.near_miss || p.why_not)]), "text wide"],
];

export const failureColumns = [
  ["Error", (f) => [el("b", "", f.code)], "text"],
  ["Commands a second", (f) => [bad(f.rate)]],
  ["Why", (f) => [f.meaning], "text wide"],
];

function nodeState({ lost, lagging, silent, summary, whole }) {
  if (whole) return [];
  if (lost || lagging || silent) return [el("span", "fault", lost ? "lost" : lagging ? "lagging" : "does not answer")];
  if (!summary) return ["up", el("small", "", "It gives no figures: it is starting, has no admin port, or is older.")];
  return [el("span", summary.level, levels[summary.level]), el("small", "", summary.level === "ok" ? "" : summary.diagnosis)];
}

const summed = (show) => (m) => [m.summary ? show(m.summary) : "–"];

export const nodeColumns = [
  ["Node", (m) => [el("b", "", m.addr), el("small", "", [m.self && "this node", m.summary?.version].filter(Boolean).join(" · "))], "text wide"],
  ["State", nodeState, "text wide"],
  ["Reads", summed((n) => figure(n.reads))],
  ["From memory", summed((n) => percent(n.from_memory, n.reads))],
  ["Failed commands", summed((n) => bad(n.failed))],
  ["SQL statements", summed((n) => figure(n.statements))],
  ["Memory", summed((n) => bytes(n.bytes))],
  ["Clients", summed((n) => figure(n.clients))],
];

// withWhole adds a row for the sum of the nodes that give figures.
export function withWhole(members) {
  const given = members.filter((m) => m.summary);
  const sums = ["reads", "from_memory", "failed", "statements", "bytes", "clients"].map((field) => [field, sum(given.map((m) => m.summary[field]))]);
  const addr = given.length === members.length ? "Whole cluster" : `${given.length} of ${members.length} nodes`;
  return [...members, { addr, whole: true, summary: Object.fromEntries(sums) }];
}
