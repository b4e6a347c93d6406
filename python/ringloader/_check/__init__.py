"""Compares a loader with stock on the user's own data, and times both."""
