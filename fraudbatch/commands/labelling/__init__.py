"""Reading files of labels, for feedback and for training."""
