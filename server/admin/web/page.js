// Polls api/status, and draws it.

import { ask, whileVisible } from "./api.js";
import { bar, bytes, chart, duration, el, empty, figure, fill, fillCard, percent, some, sum, table } from "./draw.js";
import { keyButton } from "./key.js";
import { computedColumns, failureColumns, levels, loaderColumns, nodeColumns, plainColumns, regionColumns, sources, total, withWhole } from "./tables.js";

const outcomes = [
  ["leases", "Leases", "lease"], ["early_leases", "Early leases", "stale"], ["waits_in_vain", "Waits in vain", "error"], ["saved", "Saved", "l1"],
];

const patternsShown = 15;

const leases = (s, event) => sum(s.computed.map((c) => c.leases[event]));
const onlyComputes = (s) => s.computed.length > 0 && !s.loaders.length;

let announced;

function verdict(level, sentence) {
  document.getElementById("verdict").className = level;
  document.title = `${levels[level]} · tiercache`;
  fill("level", levels[level]);
  fill("diagnosis", sentence);
  // A screen reader is not told each second that the figures have moved.
  const gist = level === "ok" ? level : level + sentence.replace(/[\d,.%]+|s\b/g, "");
  if (gist !== announced) fill("announcement", `${levels[level]}: ${sentence}`);
  announced = gist;
}

function figures(s) {
  const reads = total(s.answers);
  const tile = (name, value, unit = "") => el("div", "", el("dt", "", name), el("dd", "", value, el("small", "", unit)));
  return [
    tile("Keys read", figure(reads), "a second"),
    tile("From memory", percent(s.from_memory, reads)),
    onlyComputes(s)
      ? tile("Computations saved", figure(leases(s, "saved")), "a second")
      : tile("SQL statements", figure(sum(s.databases.map((d) => d.statements))), "a second"),
    tile("Failed commands", figure(sum(s.failures.map((f) => f.rate))), "a second"),
    tile(`Memory, of ${bytes(s.l1.limit)}`, bytes(s.l1.bytes), some(s.l1.keys, "key")),
    tile("Clients", figure(s.clients), `of ${figure(s.max_clients)}`),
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
    const rate = `${some(d.statements, "statement")} a second` + (d.refusals ? `, ${figure(d.refusals)} refused` : "") + (d.qps_limit ? "" : "; no max_qps");
    return [
      el("h3", "", d.name, el("small", "", rate)),
      chart(`Statements to ${d.name}`, [["sql", series("statements")], ["error", series("refusals")]], d.qps_limit),
      el("h3", "", d.name, el("small", "", `${some(+d.busy_slots.toFixed(2), "statement")} at once, ${some(d.queued, "key")} queued`)),
      chart(`Statements at once on ${d.name}`, [["sql", series("busy_slots")]], d.slots),
    ];
  });
}

function loaders(s) {
  return [s.loaders.length ? table(loaderColumns, s.loaders) : empty("This node has no loaders or computed patterns: every key is plain.")];
}

// The first trouble that holds is the part's state.
function part(name, detail, troubles, healthy = "up") {
  const trouble = Object.keys(troubles).find((state) => troubles[state]);
  return el("li", trouble ? "fault" : "ok", el("span", "", name), el("b", "", trouble ?? healthy), el("small", "", detail));
}

const because = (cause) => (cause ? `: ${cause}` : "");

function parts(s) {
  return [
    ...(s.redis.length ? [] : [part("Redis", "No upstream is set, so this node is a cache by itself.", {}, "not used")]),
    ...s.redis.map((r) => part("Redis", `${r.addr || "master unknown"}, database ${r.db}${because(r.cause)}`,
      { "wants a password": s.locked, down: !r.up, "takes no writes": !r.writable, "no tracking": r.untracked })),
    ...(s.replica ? [part("Redis replica", s.replica.addr + because(s.replica.cause), { "passed over": !s.replica.in_use })] : []),
    ...s.databases.map((d) => part(`Database ${d.name}`, `${d.engine}, breaker ${d.breaker}${because(!d.reachable && d.last_cause)}`,
      { down: !d.reachable || d.breaker !== "closed", "over budget": d.refusals > 0 })),
    ...s.databases.filter((d) => d.stream).map(({ name, stream }) =>
      part(`Changes of ${name}`, stream.cause || (stream.lag_seconds ? `${duration(stream.lag_seconds)} behind` : "up to date"), { down: !stream.up, late: stream.late })),
    part("This node", s.members.find((m) => m.self)?.addr || "not in a cluster", { lagging: s.out_of_step, full: s.clients >= s.max_clients }),
    ...(s.missing_members ? [part("Other nodes", "Gone in the last ten minutes without leaving.", { [`${s.missing_members} lost`]: true })] : []),
  ];
}

function keys(list, size, format, colour) {
  if (!list.length) return [empty("None yet.", "li")];
  return list.map((k) => el("li", "",
    el("span", "", keyButton(k), el("small", "", (k.computed ? `computed: ${k.computed}` : k.loader ? "" : "plain") + (k.db ? ` in database ${k.db}` : ""))),
    el("span", "", (k.at_least ? "≥ " : "") + format(k[size])),
    bar([[colour, k[size] / list[0][size]]])));
}

function draw(s) {
  verdict(s.level, s.diagnosis);
  fill("node", `${s.listen} · ${s.version} · up ${duration(s.uptime_seconds)}`);
  fill("figures", ...figures(s));
  fillCard("failures", s.failures.length, () => [table(failureColumns, s.failures)]);
  fillCard("nodes", s.members.length + s.lost.length > 1, () => [table(nodeColumns, withWhole([...s.members, ...s.lost.map((addr) => ({ addr, lost: true }))]))]);
  fill("answers", ...answers(s));
  fillCard("misses", s.computed.length, () => misses(s));
  fillCard("load", !onlyComputes(s), () => load(s));
  fillCard("computed", s.computed.length, () => [table(computedColumns, s.computed)]);
  fill("open", figure(s.open_keys));
  fillCard("loaders", !onlyComputes(s), () => loaders(s));
  fillCard("patterns", s.patterns.length, () => [table(plainColumns, s.patterns.slice(0, patternsShown))]);
  fillCard("regions", s.regions.length, () => [table(regionColumns, s.regions)]);
  fill("parts", ...parts(s));
  fill("hottest", ...keys(s.hottest, "rate", figure, "l1"));
  fill("biggest", ...keys(s.biggest, "bytes", bytes, "redis"));
}

let last;

// lose keeps the last figures, which may explain it, but calls nothing "up".
function lose(error) {
  const refused = error?.cause === 401;
  const news = refused ? "The node no longer takes this login: reload the page to give another." : `The node does not answer${error ? ` (${error.message})` : ""}.`;
  verdict(refused ? "notice" : "fault", news + (last ? ` The figures below are from ${last.toLocaleTimeString()}.` : ""));
  document.body.classList.add("lost");
  fill("parts", part("This node", "Nothing is known of Redis, the databases or the other nodes.", { [refused ? "wants a login" : "does not answer"]: true }));
  fillCard("nodes", false);
}

whileVisible(1000, async () => {
  const late = setTimeout(lose, 2000); // the node itself waits a second for its peers
  const status = await ask("api/status?biggest").catch(lose);
  clearTimeout(late);
  if (!status) return;
  last = new Date();
  document.body.classList.remove("lost");
  draw(status);
});
