"""Cards, terminals and the genuine spending between them."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]

DAY = 86_400  # Times are seconds from the start of the scenario.
CHANNELS = ["chip", "contactless", "online", "wallet"]
CHIP, CONTACTLESS, ONLINE, WALLET = range(4)
CATEGORIES = pl.DataFrame(
    [
        ("grocery", 0.26, 32.0, 0.05, 0.0, 0.20),
        ("restaurants", 0.20, 24.0, 0.10, 0.0, 0.20),
        ("fuel", 0.12, 42.0, 0.00, 0.0, 0.01),
        ("transit", 0.10, 6.0, 0.10, 0.0, 0.30),
        ("clothing", 0.10, 55.0, 0.35, 0.3, 0.15),
        ("pharmacy", 0.07, 19.0, 0.05, 0.0, 0.15),
        ("digital", 0.07, 12.0, 1.00, 0.0, 0.10),
        ("electronics", 0.05, 110.0, 0.50, 0.5, 0.10),
        ("travel", 0.03, 160.0, 0.75, 0.2, 0.10),
    ],
    # Share of terminals, typical amount, and shares of: its sales that are online, thieves'
    # shopping trips, and its sales that move to the wallet once there is one.
    schema=["name", "share", "amount", "online", "thieves", "wallet"],
    orient="row",
)
_BY_HOUR = [2, 1, 1, 1, 1, 2, 5, 10, 15, 16, 17, 20, 24, 22, 18, 18, 20, 24, 24, 19, 14, 10, 7, 4]
_BY_WEEKDAY = np.array([0.92, 0.94, 0.97, 1.0, 1.15, 1.2, 0.82])


def draw(rng: np.random.Generator, weights: npt.ArrayLike, count: int) -> Ints:
    """Draw positions in proportion to their weights."""
    shares = np.asarray(weights, float)
    return rng.choice(len(shares), count, p=shares / shares.sum())


def time_of_day(rng: np.random.Generator, count: int) -> Ints:
    """Draw seconds after midnight, following the daily rhythm."""
    return draw(rng, _BY_HOUR, count) * 3600 + rng.integers(3600, size=count)


def table(
    second: Ints, card: Ints, terminal: Ints, channel: Ints, amount: Floats, pattern: str | None
) -> pl.DataFrame:
    """Put transactions in one table. `pattern` names the kind of fraud, if they are fraud."""
    drawn = {"second": second, "card": card, "terminal": terminal, "channel": channel}
    return pl.DataFrame(drawn | {"amount": amount}).with_columns(pattern=pl.lit(pattern, pl.String))


@dataclass(frozen=True)
class World:
    """The cards' habits and the terminals' trades. Terminals stand in a ring, like a street."""

    activity: Floats  # By card: how often it is used,
    wealth: Floats  # how much it spends against the typical card,
    home: Ints  # and the terminal around which it shops.
    category: Ints  # By terminal.

    @classmethod
    def create(cls, rng: np.random.Generator, rows_per_day: int) -> "World":
        """Make a world in which a card pays about 1.5 times a day, and a terminal sells 5."""
        cards, terminals = max(rows_per_day * 2 // 3, 20), max(rows_per_day // 5, 50)
        # Dealt, not drawn, so that even a small world has every category.
        ends = CATEGORIES["share"].to_numpy().cumsum()
        category = ends.searchsorted((np.arange(terminals) + 0.5) / terminals)
        return cls(
            activity=rng.gamma(2.5, size=cards),
            wealth=rng.lognormal(0, 0.4, cards),
            home=rng.integers(terminals, size=cards),
            category=rng.permutation(category),
        )

    def trait(self, name: str) -> Floats:
        """Give a column of `CATEGORIES` for each terminal."""
        return CATEGORIES[name].to_numpy()[self.category]

    def any_card(self, rng: np.random.Generator, count: int) -> Ints:
        """Draw cards, the busier ones more often."""
        return draw(rng, self.activity, count)

    def any_terminal(self, rng: np.random.Generator, category: str, count: int) -> Ints:
        """Draw terminals of one category."""
        return draw(rng, self.category == CATEGORIES["name"].index_of(category), count)

    def usual_channel(self, rng: np.random.Generator, terminal: Ints) -> Ints:
        """Draw how genuine customers pay at these terminals."""
        online = rng.random(len(terminal)) < self.trait("online")[terminal]
        return np.where(online, ONLINE, rng.choice([CHIP, CONTACTLESS], len(terminal)))

    def usual_amount(self, rng: np.random.Generator, card: Ints, terminal: Ints) -> Floats:
        """Draw what these cards' owners would spend at these terminals."""
        return self.wealth[card] * self.trait("amount")[terminal] * rng.lognormal(0, 0.5, len(card))

    def spending(
        self, rng: np.random.Generator, days: int, rows_per_day: float, first_weekday: int
    ) -> pl.DataFrame:
        """Draw the genuine transactions."""
        busy = _BY_WEEKDAY[(np.arange(days) + first_weekday) % 7]
        day = np.repeat(np.arange(days), rng.poisson(rows_per_day * busy))
        count, terminals = len(day), len(self.category)
        second = day * DAY + time_of_day(rng, count)
        card = self.any_card(rng, count)
        # Some purchases follow another within minutes, so that speed alone does not prove fraud.
        again = np.flatnonzero(rng.random(count) < 0.05)
        card[again] = card[again - 1]
        second[again] = second[again - 1] + rng.integers(30, 1800, len(again))
        near = (self.home[card] + rng.integers(-10, 11, count)) % terminals
        terminal = np.where(rng.random(count) < 0.85, near, rng.integers(terminals, size=count))
        amount = self.usual_amount(rng, card, terminal)
        return table(second, card, terminal, self.usual_channel(rng, terminal), amount, None)
