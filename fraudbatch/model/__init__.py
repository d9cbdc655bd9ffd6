"""Boosters: fitting, thresholds, prediction and reasons."""
