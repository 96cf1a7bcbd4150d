from redis import Redis
from rq import Queue

from harness import URL, ran, serve

queue = Queue(connection=Redis.from_url(URL))
serve(enqueue=lambda _, id: queue.enqueue(ran, id).id)
