"""Scripts: a dataset's and a collate function's code, with its conditions and loops, for the core."""
