// Polls api/status, and draws it.

import { bar, bytes, chart, duration, el, figure, percent, sum } from "./draw.js";

const sources = Object.entries({
  l1: "Fresh copy", redis: "Redis", sql: "SQL", lease: "Nil, to compute", stale: "Stale copy", peer: "Peer's copy",
  absent: "Known absent", bloom: "Bloom filter", fallback: "Fallback", error: "Error",
});
const outcomes = [
  ["leases", "Leases", "lease"], ["early_leases", "Early leases", "stale"], ["waits_in_vain", "Waits in vain", "error"], ["saved", "Saved", "l1"],
];
const levels = { ok: "Healthy", notice: "Notice", fault: "Fault" };

const total = (answers) => sum(Object.values(answers));
const leases = (s, event) => sum(s.computed.map((c) => c.leases[event]));
const onlyComputes = (s) => s.computed.length > 0 && !s.loaders.length;
const empty = (text, tag = "p") => el(tag, "empty", text);

// fill leaves a part alone while text in it is selected, so that a key can be copied.
function fill(id, ...children) {
  const part = document.getElementById(id), selection = getSelection();
  if (selection.isCollapsed || !part.contains(selection.anchorNode)) part.replaceChildren(...children);
}

// fillCard hides the part's card, unless it is wanted.
function fillCard(id, wanted, content) {
  document.getElementById(id).parentElement.hidden = !wanted;
  if (wanted) fill(id, ...content());
}

function verdict(level, sentence) {
  document.getElementById("verdict").className = level;
  document.title = `${levels[level]} · tiercache`;
  fill("level", levels[level]);
  fill("diagnosis", sentence);
}

function figures(s) {
  const a = s.answers, reads = total(a);
  const tile = (name, value, unit = "") => el("div", "", el("dt", "", name), el("dd", "", value, el("small", "", unit)));
  return [
    tile("Keys read", figure(reads), "a second"),
    tile("From memory", percent(a.l1 + a.absent + a.stale, reads)),
    onlyComputes(s)
      ? tile("Computations saved", figure(leases(s, "saved")), "a second")
      : tile("SQL statements", figure(sum(s.databases.map((d) => d.statements))), "a second"),
    tile("Failed reads", figure(a.error), "a second"),
    tile(`Memory, of ${bytes(s.l1.limit)}`, bytes(s.l1.bytes), `${figure(s.l1.keys)} keys`),
    tile("Clients", figure(s.clients)),
  ];
}

// bands charts some of the fields of a point's group. Each is a field, its name and its colour.
function bands(s, title, group, fields, now) {
  return [
    chart(title, fields.map(([field, , colour = field]) => [colour, s.history.map((p) => p[group][field] ?? 0)])),
    el("ul", "legend", ...fields.map(([field, name, colour = field]) => el("li", colour, name, el("b", "", figure(now(field)))))),
  ];
}

const answers = (s) => bands(s, "Answers by source", "answers", sources, (source) => s.answers[source]);
const misses = (s) => bands(s, "Misses of computed keys", "leases", outcomes, (event) => leases(s, event));

function load(s) {
  if (!s.databases.length) return [empty("This node has no databases.")];
  return s.databases.flatMap((d) => {
    const series = (field) => s.history.map((p) => p.databases[d.name]?.[field] ?? 0);
    const rate = `${figure(d.statements)} statements a second` + (d.refusals ? `, ${figure(d.refusals)} refused` : "") + (d.qps_limit ? "" : "; no max_qps");
    return [
      el("h3", "", d.name, el("small", "", rate)),
      chart(`Statements to ${d.name}`, [["sql", series("statements")], ["error", series("refusals")]], d.qps_limit),
      el("h3", "", d.name, el("small", "", `${figure(+d.busy_slots.toFixed(2))} statements at once, ${figure(d.queued)} keys queued`)),
      chart(`Statements at once on ${d.name}`, [["sql", series("busy_slots")]], d.slots),
    ];
  });
}

function progress(state, detail, share, colour) {
  return [el("span", state === "failed" ? "fault" : "", state), el("small", "", detail), bar([[colour, Math.min(1, share)]])];
}

function filter({ state, scanned, fill, bytes: size }) {
  const detail = state === "active" ? `${bytes(size)}, ${percent(fill, 1)} full` : `${figure(scanned)} keys scanned`;
  return progress(state, detail, fill, "bloom");
}

function warmUp({ state, scanned, done }) {
  const detail = scanned ? `${figure(done)} of ${figure(scanned)} keys` : "none by this node";
  return progress(state, detail, state === "done" ? 1 : done / scanned, "l1");
}

const bad = (rate) => (rate ? el("span", "fault", figure(rate)) : "0");

// Each column is a title, its cell's content, and whether that is text.
const patternColumns = (kind) => [
  [kind, (p) => [el("b", "", p.name), el("code", "", p.key)], true],
  ["Answered by", (p) => [bar(sources.map(([source]) => [source, p.answers[source] / total(p.answers)]))], true],
  ["Reads", (p) => [figure(total(p.answers))]],
];

const loaderColumns = [
  ...patternColumns("Loader"),
  ["Rows loaded", (l) => [figure(l.found)]],
  ["No such row", (l) => [figure(l.absent)]],
  ["Failed", (l) => [bad(l.failed)]],
  ["Refused", (l) => [bad(l.refused)]],
  ["Query time", (l) => [l.query_seconds ? duration(l.query_seconds) : "–"]],
  ["Bloom filter", (l) => (l.filter ? filter(l.filter) : ["–"]), true],
  ["Warm-up", (l) => (l.warm_up ? warmUp(l.warm_up) : ["–"]), true],
];

const computedColumns = [
  ...patternColumns("Pattern"),
  ...Object.entries({
    leases: "Leases", early_leases: "Early leases", waits: "Waits", saved: "Computations saved", waits_in_vain: "Waits in vain",
    unfilled: "Never filled", discarded: "SETs discarded", fills_in_memory: "Kept in memory",
  }).map(([event, title]) => [title, (c) => [figure(c.leases[event])]]),
];

const regionState = (r) => (r.up ? (r.cause ? "refuses deletes" : r.late ? "behind" : "") : r.cause ? "cut off" : "connecting");

const regionColumns = [
  ["Region", (r) => [el("b", "", r.name)], true],
  ["State", (r) => (regionState(r) ? [el("span", "fault", regionState(r)), el("small", "", r.cause)] : ["up"]), true],
  ["Backlog", (r) => [figure(r.backlog)]],
  ["Lag", (r) => [r.lag_seconds ? duration(r.lag_seconds) : "–"]],
  ["Round trip", (r) => [r.up && r.round_trip_seconds ? duration(r.round_trip_seconds) : "–"]],
  ["Sent a second", (r) => [figure(r.sent)]],
];

function table(columns, rows) {
  const cell = (row, [title, content, text]) => {
    const td = el("td", text && "text", ...content(row));
    td.dataset.label = title;
    td.classList.toggle("zero", ["0", "–"].includes(td.textContent));
    return td;
  };
  return el("table", "",
    el("thead", "", el("tr", "", ...columns.map(([title, , text]) => el("th", text && "text", title)))),
    el("tbody", "", ...rows.map((row) => el("tr", "", ...columns.map((column) => cell(row, column))))));
}

function loaders(s) {
  return [s.loaders.length ? table(loaderColumns, s.loaders) : empty("This node has no loaders or computed patterns: every key is plain.")];
}

function parts(s) {
  // The first trouble that holds is the part's state.
  const part = (name, detail, troubles, healthy = "up") => {
    const trouble = Object.keys(troubles).find((state) => troubles[state]);
    return el("li", trouble ? "fault" : "ok", el("span", "", name), el("b", "", trouble ?? healthy), el("small", "", detail));
  };
  return [
    ...(s.redis.length ? [] : [part("Redis", "No upstream is set, so this node is a cache by itself.", {}, "not used")]),
    ...s.redis.map((r) => part("Redis", `${r.addr || "master unknown"}, database ${r.db}`,
      { down: !r.up, "takes no writes": !r.writable, "no tracking": r.untracked })),
    ...s.databases.map((d) => part(`Database ${d.name}`, `${d.engine}, breaker ${d.breaker}`,
      { down: !d.reachable || d.breaker !== "closed", "over budget": d.refusals > 0 })),
    ...s.databases.filter((d) => d.stream).map(({ name, stream }) =>
      part(`Changes of ${name}`, stream.cause || (stream.lag_seconds ? `${duration(stream.lag_seconds)} behind` : "up to date"), { down: !stream.up })),
    ...s.members.map((m) => part(m.self ? "This node" : "Node", m.addr || "not in a cluster", { lagging: m.lagging || (m.self && s.out_of_step) })),
    ...(s.missing_members ? [part("Other nodes", "Gone in the last ten minutes without leaving.", { [`${s.missing_members} lost`]: true })] : []),
  ];
}

function keys(list, size, format, colour) {
  if (!list.length) return [empty("None yet.", "li")];
  return list.map((k) => el("li", "",
    el("span", "", el("code", "", k.key), el("small", "", (k.computed ? `computed: ${k.computed}` : k.loader ? "" : "plain") + (k.db ? ` in database ${k.db}` : ""))),
    el("span", "", format(k[size])),
    bar([[colour, k[size] / list[0][size]]])));
}

function draw(s) {
  verdict(s.level, s.diagnosis);
  fill("node", `${s.listen} · ${s.version} · up ${duration(s.uptime_seconds)}`);
  fill("figures", ...figures(s));
  fill("answers", ...answers(s));
  fillCard("misses", s.computed.length, () => misses(s));
  fillCard("load", !onlyComputes(s), () => load(s));
  fillCard("computed", s.computed.length, () => [table(computedColumns, s.computed)]);
  fill("open", figure(s.open_keys));
  fillCard("loaders", !onlyComputes(s), () => loaders(s));
  fillCard("regions", s.regions.length, () => [table(regionColumns, s.regions)]);
  fill("parts", ...parts(s));
  fill("hottest", ...keys(s.hottest, "rate", figure, "l1"));
  fill("biggest", ...keys(s.biggest, "bytes", bytes, "redis"));
}

async function ask() {
  // fetch refuses a relative address if the page's own holds a password.
  const url = new URL("api/status?biggest", location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(10_000) });
  if (!reply.ok) throw new Error((await reply.text()).trim());
  return JSON.parse(await reply.text(), (_, value) => value ?? []); // only an empty list is null
}

for (;;) {
  if (!document.hidden) {
    const status = await ask().catch((error) => verdict("fault", `The node does not answer (${error.message}), so the figures below are old.`));
    document.body.classList.toggle("lost", !status);
    if (status) draw(status);
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
