"""A thread for each worker, which Django gives a connection of its own. See worker_test.go."""
import os
import socketserver
from types import SimpleNamespace

from django.conf import settings
from django.core.cache import cache

settings.configure(
    ALLOWED_HOSTS=["*"],
    CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": os.environ["REDIS_URL"]}},
    USE_I18N=False,
)

# These read the settings.
from django.contrib.sessions.backends.cache import SessionStore
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page
from rest_framework.throttling import SimpleRateThrottle, UserRateThrottle


class Throttle(SimpleRateThrottle):
    def __init__(self, key, limit):
        self.name, self.rate = key, f"{limit}/second"
        super().__init__()

    def get_cache_key(self, request, view):
        return self.name


class PerUser(UserRateThrottle):
    rate = "100/minute"


def visit(user, session_key):
    PerUser().allow_request(SimpleNamespace(user=SimpleNamespace(is_authenticated=True, pk=user)), None)
    session = SessionStore(session_key)
    session["visits"] = session.get("visits", 0) + 1
    session.save()
    return session.session_key


class Worker(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def say(self, line):
        self.wfile.write(f"{line}\n".encode())

    def compute(self, key):
        self.say(f"compute {key}")
        return self.handle()

    def answer(self, op, keys):
        key, ttl = keys[0], 1 if "brief" in keys[0] else 300
        match op:
            case "fetch":
                return cache.get_or_set(key, lambda: self.compute(key), ttl)
            case "page":
                view = cache_page(ttl)(lambda request: HttpResponse(self.compute(key)))
                return view(RequestFactory().get(f"/{key}")).content.decode()
            case "many":
                found = cache.get_many(keys)
                made = {k: self.compute(k) for k in keys if k not in found}
                cache.set_many(made, ttl)
                return " ".join((found | made)[k] for k in keys)
            case "get":
                return cache.get(key)
            case "lock":
                return str(cache.add(key, "held", ttl)).lower()
            case "throttle":
                return str(Throttle(*keys).allow_request(None, None)).lower()
            case "visit":
                return visit(*keys)
            case "delete":
                return cache.delete(key)
            case "clear":
                return cache.clear()
        raise ValueError(op)

    def handle(self):
        for line in self.rfile:
            op, *keys = line.decode().split()
            if op == "return":
                return keys[0]
            self.say("began")
            try:
                self.say(f"ok {self.answer(op, keys)}")
            except Exception as e:
                self.say(f"failed {e!r}")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 1024


Server(("127.0.0.1", int(os.environ["PORT"])), Worker).serve_forever()
