"""Ways from labelled images to a model: a probe of the one the user names, or `auto`'s blend."""
