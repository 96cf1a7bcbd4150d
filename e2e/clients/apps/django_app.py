from django.conf import settings
from django.core.cache import caches

from harness import URL, serve

settings.configure(CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": URL}})
cache = caches["default"]  # one pool that outlives the requests, as a worker's does
serve(set=cache.set, get=lambda key, _: cache.get(key), fetch=cache.get_or_set)
