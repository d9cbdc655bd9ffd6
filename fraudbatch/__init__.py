"""Score transaction files for fraud, report on feedback, and retrain."""
