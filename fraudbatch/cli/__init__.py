"""The command line: parse, call one function of the package, print."""

import click

import fraudbatch
from fraudbatch import options as o
from fraudbatch.cli.command import add

INPUTS = click.Argument(
    ["inputs"], nargs=-1, required=True, type=click.Path(allow_dash=True), metavar="INPUT..."
)
VERSION = click.Argument(["version"], required=False)


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(fraudbatch.__version__, message="fraudbatch %(version)s")
def main() -> None:
    """Score transaction files for fraud, report on feedback, and retrain.

    \b
    Start with:
      fraudbatch demo
      fraudbatch train labelled.csv
      fraudbatch score tonight.csv
    """


add(
    main,
    "train",
    "train",
    o.TrainOptions,
    "Train a model on labelled transactions.",
    "history.csv --label is_fraud --label-delay 30",
    INPUTS,
)
add(
    main,
    "score",
    "score",
    o.ScoreOptions,
    "Score files, and write the flagged rows with reasons.",
    "tonight.parquet --output flagged.csv",
    INPUTS,
)
add(
    main,
    "feedback",
    "feedback",
    o.FeedbackOptions,
    "Load verdicts or chargebacks, and write the report.",
    "disputes.csv --all-fraud --where \"reason = 'fraudulent'\"",
    INPUTS,
)
add(
    main,
    "report",
    "report",
    o.ReportOptions,
    "Report precision, recall and drift.",
    "--since 2024-03-01 --model v2",
)
add(
    main,
    "retrain",
    "retrain",
    o.RetrainOptions,
    "Train a challenger, and promote it if it proves better.",
    "--no-promote",
)
add(
    main,
    "run",
    "run",
    o.RunOptions,
    "Do the night: feedback, scoring, review file, retraining, report.",
    "--workspace /srv/fraud --daily-limit 200 --fail-on-alarm",
)
add(
    main,
    "status",
    "status",
    o.StatusOptions,
    "Show the champion, last run, labels, alarms and disk use.",
    "--json",
)


@main.group(cls=_InOrder)
def models() -> None:
    """Import, list, show, promote and roll back models.

    \b
    Example:
      fraudbatch models list
    """


add(
    models,
    "import",
    "import_model",
    o.ImportOptions,
    "Import an XGBoost booster, checked against a sample.",
    "booster.json --sample last_month.csv --expect our_score",
    click.Argument(["file"], type=click.Path()),
)
add(models, "list", "list_models", o.Common, "List the models, and the changes of champion.", "")
add(
    models,
    "show",
    "show_model",
    o.Common,
    "Describe a model, by default the champion.",
    "v2",
    VERSION,
)
add(
    models,
    "promote",
    "promote",
    o.ChampionOptions,
    "Make a model the champion.",
    'v3 --why "agreed with the analysts"',
    click.Argument(["version"]),
)
add(
    models,
    "rollback",
    "rollback",
    o.ChampionOptions,
    "Go back to the previous champion.",
    '--why "too many alerts"',
)
add(
    models,
    "policy",
    "change_policy",
    o.NewPolicyOptions,
    "Make a new version with another policy (default: best F1).",
    "--min-precision 0.8",
    VERSION,
)

add(
    main,
    "explain",
    "explain",
    o.Common,
    "Show what was decided about one transaction, and why.",
    "t_90412",
    click.Argument(["transaction"], metavar="ID"),
)
add(
    main,
    "compare",
    "compare",
    o.CompareOptions,
    "Compare XGBoost with simpler models on your data.",
    "history.csv",
    INPUTS,
)
add(
    main,
    "withdraw",
    "withdraw",
    o.Common,
    "Take a wrong batch or feedback file out of use.",
    "17",
    click.Argument(["what"], type=click.Path(), metavar="NUMBER|FILE"),
)
add(
    main,
    "prune",
    "prune",
    o.PruneOptions,
    "Drop the model inputs of old rows, to free disk.",
    "--older-than 400 --yes",
)
add(
    main,
    "simulate",
    "simulate",
    o.SimulateOptions,
    "Write made-up transactions and feedback.",
    "sandbox --days 90 --change-day 60",
    click.Argument(["folder"], type=click.Path(), metavar="DIR"),
)
add(main, "demo", "demo", o.DemoOptions, "Show the whole cycle on made-up data.", "")
