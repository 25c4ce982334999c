"""`fit`: the recipes, their validation and their report; and what else is learned on features."""
