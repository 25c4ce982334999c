"""One run, from its settings to its folder: `make_config`, `train` and `learn_loss`."""
