"""The one trainer: its loop, optimizers, averaging, checkpoints and devices."""
