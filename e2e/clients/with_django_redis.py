import sys
import unittest

import django
import redis
from django.conf import settings

url, phase = sys.argv[1:]
check = unittest.TestCase()
equal = check.assertEqual
backend = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url + "/1"}
settings.configure(
    SECRET_KEY="test",
    CACHES={
        "default": backend,
        # Loader keys hold JSON, and the default serializer expects pickles.
        "shop": {**backend, "KEY_PREFIX": "shop", "OPTIONS": {"SERIALIZER": "django_redis.serializers.json.JSONSerializer"}},
    },
)
django.setup()

from django.contrib.sessions.backends.cache import SessionStore  # noqa: E402
from django.core.cache import cache, caches  # noqa: E402
from django_redis import get_redis_connection  # noqa: E402

if phase == "up":
    equal(cache.get_or_set("page", {"title": "Mugs"}, 600), {"title": "Mugs"})
    equal(cache.add("page", "other"), False)
    check.assertIn(cache.ttl("page"), range(500, 601))
    equal((cache.persist("page"), cache.ttl("page")), (True, None))
    cache.set_many({"a": 1, "b": [2]})
    equal(cache.get_many(["a", "b", "none"]), {"a": 1, "b": [2]})
    equal((cache.incr("a", 4), cache.get("a")), (5, 5))
    equal((cache.delete_pattern("[ab]"), cache.has_key("a")), (2, False))

    with cache.lock("lock", timeout=60):
        equal(cache.lock("lock").acquire(blocking=False), False)

    session = SessionStore()
    session["user"] = 7
    session.save()
    equal(SessionStore(session.session_key)["user"], 7)

    raw = get_redis_connection()
    equal(raw.pipeline().rpush("jobs", "first").llen("jobs").execute(), [1, 1])
    equal(raw.blpop("jobs"), (b"jobs", b"first"))

    cache.clear()
    equal(cache.get("page"), None)
    equal(caches["shop"].get("product:1"), {"id": 1, "name": "mug"})
    cache.set("kept", "copy")
    equal(cache.get("kept"), "copy")
else:
    equal(cache.get("kept"), "copy")
    rows = caches["shop"].get_many(["product:1", "product:2", "product:9"])
    equal([row["name"] for row in rows.values()], ["mug", "pot"])
    with check.assertRaises(redis.BusyLoadingError):
        cache.set("page", "new")
print(phase, "passed")
