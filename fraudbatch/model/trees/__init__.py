"""XGBoost's trees: reading and vetting model files, and scoring them with compiled code."""
