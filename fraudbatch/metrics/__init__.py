"""Labels, performance and drift: pure functions from tables to results."""
