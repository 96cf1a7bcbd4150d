// Every worker shares the process's one connection. See worker_test.go.
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import Redis from "ioredis";

const redis = new Redis(process.env.REDIS_URL);
redis.on("error", (error) => console.error(`${error}`));

const ttl = (key) => (key.includes("brief") ? 1 : 300);

async function fill(key, compute) {
  const value = await compute(key);
  await redis.set(key, value, "EX", ttl(key));
  return value;
}

const operations = {
  fetch: async ([key], compute) => (await redis.get(key)) ?? fill(key, compute),
  async many(keys, compute) {
    const values = await redis.mget(keys);
    for (const [i, key] of keys.entries()) values[i] ??= await fill(key, compute);
    return values.join(" ");
  },
  async burst([key, callers, millis]) {
    let computations = 0;
    const compute = () => sleep(Number(millis), ++computations);
    await Promise.all(Array.from({ length: callers }, () => operations.fetch([key], compute)));
    return computations;
  },
  get: ([key]) => redis.get(key),
  lock: async ([key]) => (await redis.set(key, "held", "EX", ttl(key), "NX")) === "OK",
  delete: ([key]) => redis.del(key),
  clear: () => redis.flushdb(),
  plain: ([key]) => redis.set(key, key).then(() => redis.get(key)),
};

createServer({ noDelay: true }, (socket) => {
  const lines = createInterface({ input: socket })[Symbol.asyncIterator]();
  const say = (line) => socket.write(`${line}\n`);
  const compute = (key) => {
    say(`compute ${key}`);
    return serve();
  };
  async function serve() {
    for (let line; (line = (await lines.next()).value); ) {
      const [op, ...keys] = line.split(" ");
      if (op === "return") return keys[0];
      say("began");
      say(await operations[op](keys, compute).then((value) => `ok ${value}`, (error) => `failed ${error}`));
    }
    throw new Error("the test has hung up");
  }
  socket.on("error", () => {});
  serve().catch(() => socket.destroy());
}).listen({ host: "127.0.0.1", port: process.env.PORT, backlog: 1024 });
