"""What all paths use: options, errors, meters, random streams, the cache, and delivery."""
