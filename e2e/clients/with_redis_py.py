import json
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import redis

url, phase = sys.argv[1:]
check = unittest.TestCase()
equal = check.assertEqual
r, other = redis.from_url(url), redis.from_url(url)


def cache():
    equal(r.get("page"), None)
    equal(r.set("page", b"\x00\xff\r\n", ex=600), True)
    equal(other.mget("page", "none"), [b"\x00\xff\r\n", None])
    check.assertIn(r.ttl("page"), range(500, 601))
    equal(r.hset("cart", mapping={"colour": "red", "size": "L"}), 2)
    for _ in range(2):
        equal(r.hgetall("cart"), {b"colour": b"red", b"size": b"L"})
    r.zadd("scores", {"a": 1.5})
    equal(r.zrange("scores", 0, -1, withscores=True), [(b"a", 1.5)])
    equal(sorted(r.scan_iter("[cp]a*")), [b"cart", b"page"])
    with check.assertRaisesRegex(redis.ResponseError, "WRONGTYPE"):
        r.get("cart")


def pipeline():
    batch = r.pipeline(transaction=False)
    for _ in range(500):
        batch.incr("n").get("n")
    equal(batch.execute(), [reply for n in range(1, 501) for reply in (n, b"%d" % n)])


def transaction():
    equal(r.pipeline().set("balance", 10).incrby("balance", 5).execute(), [True, 15])
    seen = []

    def double(tx):
        seen.append(int(tx.get("balance")))
        if len(seen) == 1:
            other.incr("balance")
        tx.multi()
        tx.set("balance", 2 * seen[-1])

    r.transaction(double, "balance")
    equal((seen, r.get("balance")), ([15, 16], b"32"))


def lock():
    with r.lock("lock", timeout=60) as held:
        equal(other.lock("lock").acquire(blocking=False), False)
        equal(held.extend(60), True)
    equal(other.lock("lock").acquire(blocking=False), True)


def queue():
    with ThreadPoolExecutor() as pool:
        job = pool.submit(other.blpop, "jobs")
        r.rpush("jobs", "first")
        equal(job.result(), (b"jobs", b"first"))
    r.xgroup_create("events", "workers", mkstream=True)
    entry = r.xadd("events", {"kind": "sale"})
    equal(len(other.xreadgroup("workers", "one", {"events": ">"}, block=1000)), 1)
    equal(r.xack("events", "workers", entry), 1)


def pubsub():
    with other.pubsub() as subscriber:
        subscriber.psubscribe("news.*")
        messages = subscriber.listen()
        equal(next(messages)["type"], "psubscribe")
        equal(r.publish("news.shop", "open"), 1)
        equal(next(messages)["data"], b"open")


def script():
    add = r.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
    equal((r.get("total"), add(["total"], [4]), r.get("total")), (None, 4, b"4"))


def loader_keys():
    equal(json.loads(r.get("product:1")), {"id": 1, "name": "mug"})
    equal(r.hgetall("row:1"), {b"id": b"1", b"name": b"mug"})
    equal(r.get("product:9"), None)


if phase == "up":
    for step in cache, pipeline, transaction, lock, queue, pubsub, script, loader_keys:
        step()
    r.set("kept", "copy")
    equal(r.get("kept"), b"copy")
else:
    equal(r.ping(), True)
    equal(r.get("kept"), b"copy")
    loader_keys()
    equal(json.loads(r.get("product:2"))["name"], "pot")
    with check.assertRaises(redis.BusyLoadingError):
        r.set("page", "new")
print(phase, "passed")
