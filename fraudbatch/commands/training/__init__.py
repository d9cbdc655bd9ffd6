"""The parts of training, which train, retrain and compare share."""
