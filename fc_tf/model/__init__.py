"""`Model`, and what it is made of: an extractor, a head and a card."""
