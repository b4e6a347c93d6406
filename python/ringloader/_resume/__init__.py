"""`state_dict()` and `load_state_dict()`.

A sampler is resumed by running it again from the generators that it started with, and a worker by
giving it the generators that its last delivered batch left.
"""
