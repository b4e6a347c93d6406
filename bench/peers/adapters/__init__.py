"""One module a peer, imported only in that peer's environment.

`build(job, **options)` returns an `Epoch`, which must leave no work running or done ahead when it
ends. A peer with a format of its own also has `convert(job, **options)`, which writes it.
"""
