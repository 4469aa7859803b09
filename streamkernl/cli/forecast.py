"""`streamkernl forecast`"""

import argparse

from streamkernl.cli.tables.options import add_file_options, add_run_options, add_target_options, add_to_list
from streamkernl.limits import MOST_KEYS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each row is answered with its actual value; the forecast, lower and upper bound that were made before it "
        "was read; and its surprise, which is over 1 outside the bounds."
    )
    add_target_options(parser, features_help="columns that help to forecast the rows after their own")
    add_to_list(
        parser, "--known", "features that are known in advance, as a calendar is, and so help with their own row"
    )
    parser.add_argument("--by", metavar="COLUMN", help=f"forecast each key in it, up to {MOST_KEYS:,}, on its own")
    parser.add_argument(
        "--horizon", type=int, default=1, metavar="N", help="also write forecasts for each of the N rows to come"
    )
    parser.add_argument("--level", type=float, default=0.9, help="the share of values within the bounds (default: 0.9)")
    add_run_options(parser)
    add_file_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from streamkernl.cli.tables.forecasting import Forecasting
    from streamkernl.cli.tables.runner import run_job

    if arguments.known and arguments.horizon > 1:
        raise ValueError(
            "--known cannot go with --horizon, since later rows have not been read yet. To see ahead, end the "
            "input with rows that have the known features and an empty target"
        )
    return run_job(arguments, Forecasting)
