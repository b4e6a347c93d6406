"""What a dataset does for one index, as a straight line of operations that can run on a batch."""
