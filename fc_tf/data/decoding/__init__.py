"""From one image file to 8-bit sRGB pixels. Libraries do the decoding itself."""
