import { createCluster } from "redis";
import { url } from "../../apps/harness.js";
import { each, logErrors, queue, reads, script, serveCluster } from "./operations.js";

const redis = await logErrors(createCluster({ rootNodes: [{ url }] })).connect();

const firstMessage = (subscribe, unsubscribe) => async ([channel]) => {
  const message = await new Promise((heard, failed) => redis[subscribe](channel, heard).catch(failed));
  await redis[unsubscribe](channel);
  return message;
};

await serveCluster(redis, {
  mget: (keys) => redis.mGet(keys),
  pipeline: (keys, id) => each(keys, (key) => queue(redis.multi(), [key], id).execAsPipeline().then(reads)), // one may not span masters
  multi: (keys, id) => queue(redis.multi(), keys, id).exec().then(reads),
  async script(keys, id) {
    const sha = await redis.scriptLoad(script);
    return each(keys, (key) => redis.evalSha(sha, { keys: [key], arguments: [id] }));
  },
  subscribe: firstMessage("subscribe", "unsubscribe"),
  ssubscribe: firstMessage("sSubscribe", "sUnsubscribe"),
  async scan() {
    const found = [];
    for await (const keys of redis.scanIterator({ COUNT: 100 })) found.push(...keys);
    return found;
  },
  keys: () => redis.keys("*"),
  dbsize: () => redis.dbSize(),
  flush: () => redis.flushAll(),
});
