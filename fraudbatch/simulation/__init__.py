"""Made-up card transactions with known frauds, for demos and tests."""

from fraudbatch.simulation.exports import Simulated, write
from fraudbatch.simulation.scenario import Scenario, transactions

__all__ = ["Scenario", "Simulated", "transactions", "write"]
