"""Proves what a dataset and its transforms do, and chooses a loader's path from that."""
