"""`speedstats train`"""

import click

from speedstats.cli import options


@click.command()
@click.option(
    "-c",
    "--config",
    "config_name",
    required=True,
    metavar="CONFIG",
    help="A YAML file, or the name of a shipped config: synthetic or resnet50.",
)
@options.overrides
@click.option("--resume", is_flag=True, help="Continue the run in `output_dir`, or else this config's latest one.")
def train(config_name: str, overrides: tuple[str, ...], resume: bool) -> None:
    """Train a model on images or synthetic data, with evaluation and checkpoints."""
    from speedstats.measure.machine import choose_device, usable_cores, worker_variables
    from speedstats.suite.shipped import find_config
    from speedstats.suite.training import load_training, plan_training
    from speedstats.training.folder import claim_folder
    from speedstats.training.process import run_trainer

    file = find_config(config_name, "train")
    config = load_training(file, overrides)
    device = choose_device(config.device)
    with claim_folder(config.output_dir, file.stem, resume=resume) as folder:
        training = plan_training(config, device, usable_cores(), folder, resume=resume)
        raise SystemExit(run_trainer(training, worker_variables(config.settings)))
