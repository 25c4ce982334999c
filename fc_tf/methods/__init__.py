"""One file for each way to train, and their catalogue."""
