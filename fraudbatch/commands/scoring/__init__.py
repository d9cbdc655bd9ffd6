"""The parts of scoring, which score, feedback and run share."""
