"""One reader for each layout, label format and benchmark."""
