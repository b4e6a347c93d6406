"""The backends that run a plan on the C++ core, with no worker process."""
