import { deepEqual as equal, ok, rejects } from "node:assert/strict";
import { createClient, WatchError } from "redis";

const [url, phase] = process.argv.slice(2);
const [r, other] = await Promise.all([createClient({ url }).connect(), createClient({ url }).connect()]);

async function cache() {
  equal(await r.setEx("page", 600, "Mugs"), "OK");
  equal(await other.mGet(["page", "none"]), ["Mugs", null]);
  ok((await r.ttl("page")) > 500);
  equal(await r.hSet("cart", { colour: "red", size: "L" }), 2);
  equal({ ...(await r.hGetAll("cart")) }, { colour: "red", size: "L" });
  equal(await r.hmGet("cart", ["size", "colour"]), ["L", "red"]);
  await r.zAdd("scores", { value: "a", score: 1.5 });
  equal(await r.zRangeWithScores("scores", 0, -1), [{ value: "a", score: 1.5 }]);
  const scanned = [];
  for await (const keys of r.scanIterator({ MATCH: "[cp]a*" })) scanned.push(...keys);
  equal(scanned.sort(), ["cart", "page"]);
  await rejects(r.get("cart"), /WRONGTYPE/);
}

async function pipeline() {
  const [replies, want] = [[], []];
  for (let n = 1; n <= 500; n++) {
    replies.push(r.incr("n"), r.get("n"));
    want.push(n, `${n}`);
  }
  equal(await Promise.all(replies), want);
}

async function transaction() {
  equal(await r.multi().set("balance", 10).incrBy("balance", 5).exec(), ["OK", 15]);
  await r.watch("balance");
  await other.incr("balance");
  await rejects(r.multi().set("balance", 0).exec(), WatchError);
  equal(await r.get("balance"), "16");
}

async function lockWithScript() {
  const sha = await r.scriptLoad("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])");
  const take = (client, token) => client.set("lock", token, { condition: "NX", expiration: { type: "PX", value: 60000 } });
  const release = (token) => r.evalSha(sha, { keys: ["lock"], arguments: [token] });
  equal([await take(r, "mine"), await take(other, "theirs")], ["OK", null]);
  equal([await release("theirs"), await release("mine"), await r.get("lock")], [null, 1, null]);
}

async function queue() {
  const job = other.blPop("jobs", 0);
  await r.rPush("jobs", "first");
  equal(await job, { key: "jobs", element: "first" });
}

async function pubsub() {
  let deliver;
  const message = new Promise((resolve) => (deliver = resolve));
  await other.subscribe("news", deliver);
  equal(await r.publish("news", "open"), 1);
  equal(await message, "open");
  await other.unsubscribe("news");
  equal(await other.get("balance"), "16");
}

async function loaderKeys() {
  equal(JSON.parse(await r.get("product:1")), { id: 1, name: "mug" });
  equal({ ...(await r.hGetAll("row:1")) }, { id: "1", name: "mug" });
  equal(await r.get("product:9"), null);
}

if (phase === "up") {
  for (const step of [cache, pipeline, transaction, lockWithScript, queue, pubsub, loaderKeys]) await step();
  await r.set("kept", "copy");
  equal(await r.get("kept"), "copy");
} else {
  equal(await r.get("kept"), "copy");
  await loaderKeys();
  equal(JSON.parse(await r.get("product:2")).name, "pot");
  await rejects(r.set("page", "new"), /LOADING/);
}
await Promise.all([r.close(), other.close()]);
console.log(phase, "passed");
