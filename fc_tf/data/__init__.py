"""From images as people hold them to labelled splits and training batches."""
