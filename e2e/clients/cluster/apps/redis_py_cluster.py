import os

from harness import URL, serve
from redis.cluster import RedisCluster

redis = RedisCluster.from_url(URL)


def batch(pipe, keys, id):
    for key in keys:
        pipe.set(key, id).get(key)
    return pipe.execute()[1::2]


def script(keys, id):
    sha = redis.script_load(os.environ["SCRIPT"])
    return [redis.evalsha(sha, 1, key, id) for key in keys]


def first_message(subscribe, receive, channel):
    with redis.pubsub(ignore_subscribe_messages=True) as subscription:
        getattr(subscription, subscribe)(channel)
        while not (message := getattr(subscription, receive)(timeout=1)):
            pass
        return [message["data"]]


def with_lists(operation):
    def text(value):
        return value.decode() if isinstance(value, bytes) else "" if value is None else str(value)

    return lambda keys, id: ",".join(map(text, operation(keys.split(","), id)))


operations = dict(
    set=lambda keys, id: [redis.set(key, id) for key in keys],
    get=lambda keys, _: map(redis.get, keys),
    mget=lambda keys, _: redis.mget(keys),
    pipeline=lambda keys, id: batch(redis.pipeline(), keys, id),
    multi=lambda keys, id: batch(redis.pipeline(transaction=True), keys, id),
    script=script,
    publish=lambda keys, id: [redis.publish(keys[0], id)],
    subscribe=lambda keys, _: first_message("subscribe", "get_message", keys[0]),
    ssubscribe=lambda keys, _: first_message("ssubscribe", "get_sharded_message", keys[0]),
    scan=lambda *_: redis.scan_iter(count=100),
    keys=lambda *_: redis.keys(target_nodes=redis.PRIMARIES),
    dbsize=lambda *_: [redis.dbsize(target_nodes=redis.PRIMARIES)],
    flush=lambda *_: [redis.flushall()],
)
serve(**{name: with_lists(operation) for name, operation in operations.items()})
