"""Time the history features.

    python benchmarks/history_features.py          # the Handbook's rows, against pandas
    python benchmarks/history_features.py --scale  # time and memory of large nights

The first needs FRAUDBATCH_TEST_DATA, and fails unless every value equals pandas'.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from fraudbatch.columns import AMOUNT, CARD, KNOWN, TIME, entity
from fraudbatch.features.history import History, Key, compute

TERMINAL = entity("terminal")
HISTORY = History((Key(CARD, "card"), Key(TERMINAL, "terminal")), True, True, 7.0)
DAY = np.timedelta64(1, "D")
CHUNK_ROWS = 100_000


def with_pandas(rows):
    """Make the same features with grouped rolling windows, sorting once for each key."""
    found = {"hour": rows[TIME].dt.hour, "weekday": rows[TIME].dt.day_of_week + 1}
    for key in HISTORY.keys:
        ordered = rows.sort_values([key.column, TIME])
        back = np.argsort(ordered.index.to_numpy())
        for name, values in _one_key(ordered, key.column).items():
            found[f"{key.noun}_{name}"] = np.asarray(values, np.float32)[back]
    return pd.DataFrame(found, dtype=np.float32)


def _one_key(rows, key):
    seconds = (rows[TIME] - rows[TIME].min()).dt.total_seconds().to_numpy()
    fraud = rows[KNOWN].notna().to_numpy()
    rows = rows.assign(fraud=fraud * 1.0, second=seconds)
    groups = rows.set_index(TIME).groupby(key, sort=False)

    def roll(column, window, how, closed="left", **options):
        rolling = groups[column].rolling(window, closed=closed, min_periods=0)
        return getattr(rolling, how)(**options).to_numpy()

    def ratio(top, bottom):
        return top / np.where(bottom > 0, bottom, np.nan)

    windows = {"1h": "1h", "1d": "1D", "7d": "7D", "30d": "30D"}
    found = {f"count_{name}": roll("second", span, "count") for name, span in windows.items()}
    found["days_since_last"] = (seconds - roll("second", "30D", "max")) / 86_400
    found["first_seen"] = found["count_30d"] == 0

    amount, mean = rows[AMOUNT].to_numpy(), roll(AMOUNT, "30D", "mean")
    spread = roll(AMOUNT, "30D", "std", ddof=0)
    found["amount_ratio_30d"] = ratio(amount, mean)
    found["amount_z_30d"] = ratio(amount - mean, np.where(spread > 1e-4, spread, 0))
    for name in ("1d", "7d"):
        found[f"mean_ratio_{name}"] = ratio(roll(AMOUNT, windows[name], "mean"), mean)
    found["max_ratio_7d"] = ratio(roll(AMOUNT, "7D", "max"), mean)

    # With a fixed delay, the known frauds are a long window less the unknown last 7 days.
    unknown = roll("fraud", "7D", "sum", "right")
    frauds = {days: roll("fraud", f"{days + 7}D", "sum", "both") - unknown for days in (1, 7, 30)}
    on_the_day = roll("fraud", "7D", "sum", "both") - unknown
    found["known_frauds_7d"], found["known_frauds_30d"] = frauds[7], frauds[30]
    older = {days: roll("second", f"{days + 7}D", "count") - found["count_7d"] for days in frauds}
    for days in frauds:
        found[f"fraud_rate_{days}d"] = ratio(frauds[days], older[days] + on_the_day)

    # Rolling windows cannot start or end at a fraud, so the rest are as-of joins.
    places = rows.assign(
        place=np.arange(len(rows)),
        before=groups["second"].rank(method="min").to_numpy() - 1,
        upto=groups["second"].rank(method="max").to_numpy(),
        nth=fraud.cumsum(),
    )[[key, "second", "place", "before", "upto", "nth"]].sort_values("second", kind="stable")
    is_fraud = fraud[places["place"]]

    def nearest(among, second, **how):
        asking = pd.DataFrame({key: rows[key].to_numpy(), "asked": second}).dropna()
        asking = asking.sort_values("asked", kind="stable")
        joined = pd.merge_asof(asking, among, left_on="asked", right_on="second", by=key, **how)
        joined = joined.drop(columns=key).set_index(asking.index).reindex(range(len(rows)))
        return {name: values.to_numpy() for name, values in joined.items()}

    now = np.where(frauds[30] > 0, seconds, np.nan)
    delay, lookback = HISTORY.delay.total_seconds(), HISTORY.lookback.total_seconds()
    last = nearest(places[is_fraud], now - delay)
    first = nearest(places[is_fraud], now - lookback, direction="forward")
    genuine = places.loc[~is_fraud, [key, "second"]]
    clean = nearest(genuine, seconds - delay, allow_exact_matches=False)["second"]
    clean = np.where(clean >= seconds - lookback, clean, np.nan)
    run = nearest(
        places[is_fraud],
        np.maximum(np.nan_to_num(clean + 0.5, nan=-np.inf), now - lookback),
        direction="forward",
    )
    running = run["second"] <= last["second"]
    found["days_since_fraud"] = (seconds - last["second"]) / 86_400
    found["days_since_first_fraud"] = (seconds - first["second"]) / 86_400
    found["fraud_density"] = frauds[30] / (last["upto"] - first["before"])
    found["fraud_run"] = np.where(running, last["nth"] - run["nth"] + 1, 0)
    found["fraud_run_days"] = np.where(running, (seconds - run["second"]) / 86_400, np.nan)
    found["days_since_clean"] = (seconds - clean) / 86_400
    return found


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def against_pandas(scratch):
    when = pl.col("TX_DATETIME").cast(pl.Datetime("us"))
    rows = pl.read_parquet(Path(os.environ["FRAUDBATCH_TEST_DATA"]) / "handbook.parquet").select(
        when.alias(TIME),
        pl.col("TX_AMOUNT").alias(AMOUNT),
        pl.col("CUSTOMER_ID").hash().alias(CARD),
        pl.col("TERMINAL_ID").hash().alias(TERMINAL),
        pl.when(pl.col("TX_FRAUD") == 1).then(when + HISTORY.delay).alias(KNOWN),
    )

    def features(wanted, past):
        made = compute(HISTORY, wanted.lazy(), past, scratch=scratch)
        return made.slice(0, wanted.height)

    frame = rows.to_pandas()
    ours, wall, cpu = timed(lambda: features(rows, None))
    theirs, pandas_wall, pandas_cpu = timed(lambda: with_pandas(frame))
    for name in HISTORY.names:
        # pandas' running sums round as they go.
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-5, err_msg=name)
    print(f"{ours.width} features for {ours.height:,} rows, all equal to pandas'")
    print(f"fraudbatch {wall:.2f} s ({cpu:.2f} CPU s)")
    print(f"pandas {pandas_wall:.2f} s ({pandas_cpu:.2f} CPU s)")
    print(f"{pandas_wall / wall:.1f}x faster, {pandas_cpu / cpu:.1f}x by CPU time (target: 5x)")

    _, wall, cpu = timed(lambda: features(rows[900_000:910_000], rows[500_000:900_000].lazy()))
    print(f"10,000 rows over 400,000: {wall:.3f} s ({cpu:.3f} CPU s)")


def write_days(folder, days, rows_per_day, giant_share):
    """Write a file a day. One terminal takes `giant_share` of the rows."""
    rng = np.random.default_rng(0)
    for day in range(days):
        offset = np.sort(rng.integers(86_400_000_000, size=rows_per_day)).astype("m8[us]")
        when = np.datetime64("2024-01-01", "us") + day * DAY + offset
        terminal = rng.integers(1, rows_per_day // 10, size=rows_per_day)
        terminal[rng.random(rows_per_day) < giant_share] = 0
        fraud = pl.Series(rng.random(rows_per_day) < 0.005)
        pl.DataFrame(
            {
                TIME: when,
                AMOUNT: rng.lognormal(3.5, 1, rows_per_day).round(2),
                CARD: pl.Series(rng.integers(rows_per_day * 2, size=rows_per_day)).hash(),
                TERMINAL: pl.Series(terminal).hash(),
            }
        ).with_columns(pl.when(fraud).then(pl.col(TIME) + timedelta(7)).alias(KNOWN)).write_parquet(
            folder / f"{day:03}.parquet"
        )


def measure(wanted, past, scratch):
    """Make and read all features. Run this in a new process, so that the peak is its own."""

    def work():
        rows = pl.scan_parquet(wanted)
        made = compute(HISTORY, rows, pl.scan_parquet(past) if past else None, scratch=scratch)
        for offset in range(0, rows.select(pl.len()).collect().item(), CHUNK_ROWS):
            made.slice(offset, CHUNK_ROWS)

    _, wall, cpu = timed(work)
    # Linux's ru_maxrss carries the parent's peak over; this figure does not.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return f"{wall:.1f} s ({cpu:.1f} CPU s), peak {int(peak) / 1000:,.0f} MB (target: 2,000)"


def at_scale(scratch):
    for title, rows_per_day, giant_share, days, nights in (
        ("100,000 rows over 3 million", 100_000, 0, 31, 1),
        ("1 million rows over 30 million", 1_000_000, 0, 31, 1),
        ("The same, with half at one terminal", 1_000_000, 0.5, 31, 1),
        ("50 million rows in one pass, with a tenth at one terminal", 1_000_000, 0.1, 50, 50),
    ):
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            folder = Path(name)
            write_days(folder, days, rows_per_day, giant_share)
            files = sorted(folder.iterdir())
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                result = pool.apply(measure, (files[-nights:], files[:-nights], folder))
            print(f"{title}: {result}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time the history features.")
    parser.add_argument("--scale", action="store_true", help="measure large nights instead")
    run = at_scale if parser.parse_args().scale else against_pandas
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch))
