"""What a thread that fetches batches has for itself."""

import threading


class _Thread(threading.local):
    shares_generators = False  # Whether other threads are known to draw beside it.


this_thread = _Thread()
