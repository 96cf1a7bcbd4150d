import { Queue, Worker } from "bullmq";
import { serve, url } from "./harness.js";

const options = { connection: { url } };
const log = (error) => console.error(`${error}`);

if (process.argv[2] === "worker") {
  new Worker("jobs", async (job) => console.log("ran", job.data), options).on("error", log);
} else {
  const queue = new Queue("jobs", options).on("error", log);
  await serve({
    enqueue: (name, id) => queue.add(name, id),
    workers: async () => (await queue.getWorkers()).length,
  });
}
