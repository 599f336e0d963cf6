"""The command line: parse, call, print. JAX loads only once a command runs."""

import click

import jsparserl
from jsparserl.cli.inspect import inspect
from jsparserl.cli.offline import evaluate, fit
from jsparserl.cli.plot import plot
from jsparserl.cli.reproduce import reproduce
from jsparserl.cli.run import run
from jsparserl.cli.shell import Commands
from jsparserl.cli.sweep import sweep


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(jsparserl.__version__)
def main() -> None:
    """Exact regret of online reinforcement learning in sparse linear MDPs."""


for command in (run, inspect, sweep, plot, reproduce, fit, evaluate):
    main.add_command(command)
