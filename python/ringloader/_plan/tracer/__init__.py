"""Reads Python functions into programs, and gives up on whatever is not on its closed lists."""
