"""ITL: the implicit gradient, and the search for a loss."""
