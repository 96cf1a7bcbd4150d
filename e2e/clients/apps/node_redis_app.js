import { createClient } from "redis";
import { serveCache, url } from "./harness.js";

await serveCache(await createClient({ url }).connect());
