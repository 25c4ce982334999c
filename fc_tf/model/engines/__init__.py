"""What runs a network: TensorFlow, or LiteRT, which starts at once and can use 8-bit weights."""
