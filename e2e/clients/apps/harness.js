// Answers the harness's requests, without one waiting for another. See internal/harness.
import { createInterface } from "node:readline";

export const url = process.env.REDIS_URL;

export async function serve(operations) {
  for await (const line of createInterface({ input: process.stdin })) {
    const [op, key, id] = line.split(" ");
    operations[op](key, id).then(
      (value) => console.log("ok", id, `${value}`),
      (error) => console.log("failed", id, `${error}`),
    );
  }
  process.exit();
}

export function serveCache(redis) {
  redis.on("error", (error) => console.error(`${error}`));
  return serve({
    set: (key, value) => redis.set(key, value),
    get: (key) => redis.get(key),
    fetch: async (key, value) => (await redis.get(key)) ?? redis.set(key, value).then(() => value),
  });
}
