"""Answers the harness's requests, each on a thread of its own. See internal/harness."""
import os
import sys
import threading

URL = os.environ["REDIS_URL"]


def say(line):
    os.write(1, f"{line}\n".encode())  # one write, and past Celery's capture of sys.stdout


def ran(id):
    say(f"ran {id}")


def serve(**operations):
    def answer(op, key, id):
        try:
            say(f"ok {id} {operations[op](key, id)}")
        except Exception as e:
            say(f"failed {id} {e!r}")

    for line in sys.stdin:
        threading.Thread(target=answer, args=line.split(), daemon=True).start()
