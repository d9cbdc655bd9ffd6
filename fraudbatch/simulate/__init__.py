"""Made-up card transactions with known frauds, for demos and tests."""

from fraudbatch.simulate.exports import Simulated, write
from fraudbatch.simulate.scenario import Scenario, transactions

__all__ = ["Scenario", "Simulated", "transactions", "write"]
