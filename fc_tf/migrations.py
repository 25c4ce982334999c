"""All that knows of an older stored format. Each function returns what today's code stores.

Releases 0.1.0 and 0.2.0 both call themselves 0.1.0, so their files are told apart by content.
"""

# Models and pickles


# Runs, searches and studies


# Critics
