"""From a file's columns to a model's inputs, one code path for training and scoring."""
