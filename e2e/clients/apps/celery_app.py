from celery import Celery

from harness import URL, ran, serve

app = Celery("shop", broker=URL)
job = app.task(ran)

if __name__ == "__main__":
    serve(enqueue=lambda _, id: job.delay(id))
