"""The parts of an unattended run."""
