"""The backends that run the user's own code, where stock would run it."""
