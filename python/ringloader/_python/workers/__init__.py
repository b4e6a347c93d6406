"""The python and hybrid paths with workers.

Stock's own scheduling and worker loop run here, so its whole contract holds. Only what lies between
them is ours: their queues are a socket and the ring.
"""
