// What the two JavaScript apps share. An array prints with commas, and null in it as nothing.
import { serve } from "../../apps/harness.js";

export const script = process.env.SCRIPT;

export const logErrors = (client) => client.on("error", (error) => console.error(`${error}`));

export const each = (items, work) => Promise.all(items.map((item) => work(item)));

async function inTurn(items, work) {
  const results = [];
  for (const item of items) results.push(await work(item));
  return results;
}

// Fills a pipeline or a transaction, which both libraries build alike.
export const queue = (batch, keys, id) => keys.reduce((batch, key) => batch.set(key, id).get(key), batch);

export const reads = (replies) => replies.filter((_, i) => i % 2);

export function serveCluster(redis, operations) {
  const all = {
    set: (keys, id) => inTurn(keys, (key) => redis.set(key, id)),
    get: (keys) => inTurn(keys, (key) => redis.get(key)),
    publish: ([channel], id) => redis.publish(channel, id),
    ...operations,
  };
  const withLists = Object.entries(all).map(([op, work]) => [op, async (keys, id) => work(keys.split(","), id)]);
  return serve(Object.fromEntries(withLists));
}
