import Redis from "ioredis";
import { serveCache, url } from "./harness.js";

await serveCache(new Redis(url));
