import { deepEqual as equal, ok, rejects } from "node:assert/strict";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import Redis from "ioredis";

const [url, phase] = process.argv.slice(2);
const [r, other] = [new Redis(url), new Redis(url)];

async function cache() {
  const bytes = Buffer.from([0, 255, 13, 10]);
  equal(await r.set("page", bytes, "EX", 600), "OK");
  equal(await other.mgetBuffer("page", "none"), [bytes, null]);
  ok((await r.ttl("page")) > 500);
  equal(await r.hset("cart", { colour: "red", size: "L" }), 2);
  equal(await r.hgetall("cart"), { colour: "red", size: "L" });
  equal(await r.hmget("cart", "size", "colour"), ["L", "red"]);
  equal((await r.scanStream({ match: "[cp]a*" }).toArray()).flat().sort(), ["cart", "page"]);
  await rejects(r.get("cart"), /WRONGTYPE/);
}

async function pipeline() {
  const [batch, want] = [r.pipeline(), []];
  for (let n = 1; n <= 500; n++) {
    batch.incr("n").get("n");
    want.push([null, n], [null, `${n}`]);
  }
  equal(await batch.exec(), want);
}

async function transaction() {
  equal(await r.multi().set("balance", 10).incrby("balance", 5).exec(), [[null, "OK"], [null, 15]]);
  await r.watch("balance");
  await other.incr("balance");
  equal(await r.multi().set("balance", 0).exec(), null);
  equal(await r.get("balance"), "16");
}

async function lockWithScript() {
  r.defineCommand("release", { numberOfKeys: 1, lua: "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])" });
  equal(await r.set("lock", "mine", "PX", 60000, "NX"), "OK");
  equal(await other.set("lock", "theirs", "PX", 60000, "NX"), null);
  equal([await r.release("lock", "theirs"), await r.release("lock", "mine"), await r.get("lock")], [null, 1, null]);
}

async function queue() {
  const job = other.blpop("jobs", 0);
  await r.rpush("jobs", "first");
  equal(await job, ["jobs", "first"]);
}

async function pubsub() {
  await other.subscribe("news");
  const message = once(other, "message");
  equal(await r.publish("news", "open"), 1);
  equal(await message, ["news", "open"]);
  await other.unsubscribe();
  equal(await other.get("balance"), "16");
}

async function loaderKeys() {
  equal(JSON.parse(await r.get("product:1")), { id: 1, name: "mug" });
  equal(await r.hgetall("row:1"), { id: "1", name: "mug" });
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
  equal(await Promise.race([other.set("page", "new"), setTimeout(500, "held")]), "held");
}
await r.quit();
other.disconnect();
console.log(phase, "passed");
