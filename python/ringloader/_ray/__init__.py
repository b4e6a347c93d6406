"""`remote=ringloader.Ray(...)`: stock's scheduling, with workers that live in Ray's actors.

Only `cluster` and `remote_dataset` may be imported without Ray.
"""
