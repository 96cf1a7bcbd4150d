import { Cluster } from "ioredis";
import { url } from "../../apps/harness.js";
import { each, logErrors, queue, reads, script, serveCluster } from "./operations.js";

const redis = logErrors(new Cluster([url]));
const onMasters = (work) => each(redis.nodes("master"), work);

async function run(batch, keys, id) {
  const replies = await queue(batch, keys, id).exec();
  return reads(replies.map(([error, value]) => {
    if (error) throw error;
    return value;
  }));
}

await serveCluster(redis, {
  mget: (keys) => redis.mget(keys),
  pipeline: (keys, id) => each(keys, (key) => run(redis.pipeline(), [key], id)), // one may not span masters
  multi: (keys, id) => run(redis.multi(), keys, id),
  async script(keys, id) {
    const [sha] = await onMasters((master) => master.script("LOAD", script));
    return each(keys, (key) => redis.evalsha(sha, 1, key, id));
  },
  async subscribe([channel]) {
    const subscriber = logErrors(redis.duplicate());
    const message = await new Promise((heard, failed) => {
      subscriber.once("message", (_, message) => heard(message)).subscribe(channel).catch(failed);
    });
    subscriber.disconnect();
    return message;
  },
  scan: async () => (await onMasters((master) => master.scanStream({ count: 100 }).toArray())).flat(2),
  keys: async () => (await onMasters((master) => master.keys("*"))).flat(),
  dbsize: async () => (await onMasters((master) => master.dbsize())).reduce((a, b) => a + b),
  flush: () => onMasters((master) => master.flushall()),
});
