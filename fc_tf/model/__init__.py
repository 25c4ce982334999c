"""`Model`: its encoders, head and card as plain data; how it is stored; and what runs it."""
