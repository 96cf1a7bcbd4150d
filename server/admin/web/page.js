// Polls api/status, and draws it.

import { bar, bytes, chart, duration, el, figure, percent, sum } from "./draw.js";

const sources = Object.entries({
  l1: "Fresh copy", redis: "Redis", sql: "SQL", stale: "Stale copy",
  absent: "Known absent", bloom: "Bloom filter", fallback: "Fallback", error: "Error",
});
const levels = { ok: "Healthy", notice: "Notice", fault: "Fault" };

const total = (answers) => sum(Object.values(answers));
const empty = (text, tag = "p") => el(tag, "empty", text);

// fill leaves a part alone while text in it is selected, so that a key can be copied.
function fill(id, ...children) {
  const part = document.getElementById(id), selection = getSelection();
  if (selection.isCollapsed || !part.contains(selection.anchorNode)) part.replaceChildren(...children);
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
    tile("SQL statements", figure(sum(s.databases.map((d) => d.statements))), "a second"),
    tile("Failed reads", figure(a.error), "a second"),
    tile(`Memory, of ${bytes(s.l1.limit)}`, bytes(s.l1.bytes), `${figure(s.l1.keys)} keys`),
    tile("Clients", figure(s.clients)),
  ];
}

function answers(s) {
  return [
    chart("Answers by source", sources.map(([source]) => [source, s.history.map((p) => p.answers[source])])),
    el("ul", "legend", ...sources.map(([source, name]) => el("li", source, name, el("b", "", figure(s.answers[source]))))),
  ];
}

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
const columns = [
  ["Loader", (l) => [el("b", "", l.name), el("code", "", l.key)], true],
  ["Answered by", (l) => [bar(sources.map(([source]) => [source, l.answers[source] / total(l.answers)]))], true],
  ["Reads", (l) => [figure(total(l.answers))]],
  ["Rows loaded", (l) => [figure(l.found)]],
  ["No such row", (l) => [figure(l.absent)]],
  ["Failed", (l) => [bad(l.failed)]],
  ["Refused", (l) => [bad(l.refused)]],
  ["Query time", (l) => [l.query_seconds ? duration(l.query_seconds) : "–"]],
  ["Bloom filter", (l) => (l.filter ? filter(l.filter) : ["–"]), true],
  ["Warm-up", (l) => (l.warm_up ? warmUp(l.warm_up) : ["–"]), true],
];

function loaders(s) {
  if (!s.loaders.length) return empty("This node has no loaders: every key is plain.");
  const cell = (l, [title, content, text]) => {
    const td = el("td", text && "text", ...content(l));
    td.dataset.label = title;
    td.classList.toggle("zero", ["0", "–"].includes(td.textContent));
    return td;
  };
  return el("table", "",
    el("thead", "", el("tr", "", ...columns.map(([title, , text]) => el("th", text && "text", title)))),
    el("tbody", "", ...s.loaders.map((l) => el("tr", "", ...columns.map((column) => cell(l, column))))));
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
    el("span", "", el("code", "", k.key), el("small", "", (k.loader ? "" : "plain") + (k.db ? ` in database ${k.db}` : ""))),
    el("span", "", format(k[size])),
    bar([[colour, k[size] / list[0][size]]])));
}

function draw(s) {
  verdict(s.level, s.diagnosis);
  fill("node", `${s.listen} · ${s.version} · up ${duration(s.uptime_seconds)}`);
  fill("figures", ...figures(s));
  fill("answers", ...answers(s));
  fill("load", ...load(s));
  fill("loaders", loaders(s));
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
