"""The patterns of fraud. Each draws about `rows_per_day` rows a day, at a steady rate."""

import numpy as np
import polars as pl

from fraudbatch.simulation.world import DAY, ONLINE, WALLET, Ints, World, draw, table, time_of_day

_LONGEST_DAYS = 21  # Episodes begin this long before day 0 too, so the first days are typical.


def _episodes(
    rng: np.random.Generator, days: int, rows_per_day: float, fewest: int, most: int
) -> tuple[Ints, Ints]:
    """Draw episodes of `fewest` to `most` rows. Give each one's start, and each row's episode."""
    count = round(rows_per_day * (days + _LONGEST_DAYS) * 2 / (fewest + most))
    # One start in each equal slice of time: a small world would otherwise have waves by chance.
    start = (np.arange(count) + rng.random(count)) / count * (days + _LONGEST_DAYS) - _LONGEST_DAYS
    episode = np.repeat(np.arange(count), rng.integers(fewest, most + 1, count))
    return (start * DAY).astype(np.int64), episode


def card_testing(
    rng: np.random.Generator, world: World, days: int, rows_per_day: float
) -> pl.DataFrame:
    """A script tries a card number with tiny online payments, minutes apart."""
    start, episode = _episodes(rng, days, rows_per_day, 3, 7)
    count = len(episode)
    return table(
        start[episode] + rng.integers(900, size=count),
        world.any_card(rng, len(start))[episode],
        world.any_terminal(rng, "digital", len(start))[episode],
        np.full(count, ONLINE),
        rng.lognormal(0.7, 0.7, count),
        "card_testing",
    )


def stolen_card(
    rng: np.random.Generator, world: World, days: int, rows_per_day: float
) -> pl.DataFrame:
    """A thief buys goods that resell, within hours, and mostly online."""
    start, episode = _episodes(rng, days, rows_per_day, 3, 7)
    count = len(episode)
    card = world.any_card(rng, len(start))[episode]
    terminal = draw(rng, world.trait("thieves") / world.trait("share"), count)
    return table(
        start[episode] + rng.integers(4 * 3600, size=count),
        card,
        terminal,
        np.where(rng.random(count) < 0.8, ONLINE, world.usual_channel(rng, terminal)),
        world.usual_amount(rng, card, terminal) * 2.5,
        "stolen_card",
    )


def compromised_terminal(
    rng: np.random.Generator, world: World, days: int, rows_per_day: float
) -> pl.DataFrame:
    """For three weeks, a terminal charges cards that were never there."""
    start, episode = _episodes(rng, days, rows_per_day, 30, 60)
    count = len(episode)
    day = start[episode] // DAY + rng.integers(_LONGEST_DAYS, size=count)
    card = world.any_card(rng, count)
    terminal = rng.integers(len(world.category), size=len(start))[episode]
    return table(
        day * DAY + time_of_day(rng, count),
        card,
        terminal,
        np.full(count, ONLINE),
        world.usual_amount(rng, card, terminal) * 2,
        "compromised_terminal",
    )


def wallet_takeover(
    rng: np.random.Generator, world: World, days: int, rows_per_day: float
) -> pl.DataFrame:
    """A card is added to a thief's phone, and buys fuel in ordinary amounts at ordinary hours."""
    start, episode = _episodes(rng, days, rows_per_day, 1, 3)
    count = len(episode)
    day = start[episode] // DAY + rng.integers(3, size=count)
    card = world.any_card(rng, len(start))[episode]
    terminal = world.any_terminal(rng, "fuel", count)
    return table(
        day * DAY + time_of_day(rng, count),
        card,
        terminal,
        np.full(count, WALLET),
        world.usual_amount(rng, card, terminal),
        "wallet_takeover",
    )
