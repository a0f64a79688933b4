"""The `service` and `serve` commands."""

import shlex
lazy import os

import click

from dreamd.cli import output
from dreamd.cli.options import json_option
lazy from dreamd.config import load_settings
lazy from dreamd.daemon.scheduler import run_daemon
lazy from dreamd.daemon.service import build_service, list_service_warnings
lazy from dreamd.logs import configure_logging

_dry_run_option = click.option("--dry-run", is_flag=True, help="Print what would be done.")


@click.group("service")
def manage_service() -> None:
    """Run the daemon under systemd or launchd.

    \b
    Example:
      dreamd service install
    """


@manage_service.command("install")
@_dry_run_option
def install_service(dry_run: bool) -> None:
    """Install and start the service.

    It copies PATH, OLLAMA_HOST, the model variables and any configured API key from this shell.
    Run it again after changing them.

    \b
    Example:
      dreamd service install --dry-run
    """
    settings = load_settings()  # first, so that an invalid config installs nothing
    key_variables = filter(os.environ.get, [settings.api_key_env, settings.embed_api_key_env])
    service = build_service({name: "HIDDEN" if dry_run else os.environ[name] for name in key_variables})
    if dry_run:
        click.echo(service.content, nl=False)
        commands = " && ".join(map(shlex.join, service.start_commands))
        output.print_warnings(f"Would write this to {service.path}, and run: {commands}")
    else:
        service.install()
        output.print_text(f"Installed and started {service.path}.")
    output.print_warnings(*list_service_warnings(settings))


@manage_service.command("uninstall")
@_dry_run_option
def uninstall_service(dry_run: bool) -> None:
    """Stop and remove the service. Memories and notes are not deleted.

    \b
    Example:
      dreamd service uninstall
    """
    service = build_service()
    if not service.path.exists():
        output.print_text("The service is not installed.")
    elif dry_run:
        output.print_text(f"Would run `{shlex.join(service.stop_command)}`, and delete {service.path}.")
    else:
        service.uninstall()
        output.print_text(f"Stopped and removed {service.path}.")


@manage_service.command("status")
@json_option
def show_service_status(as_json: bool) -> None:
    """Show whether the service is installed and running.

    \b
    Example:
      dreamd service status
    """
    service = build_service()
    is_installed, is_running = service.path.exists(), service.is_running()
    if as_json:
        output.print_json({"file": str(service.path), "installed": is_installed, "running": is_running})
    elif not is_installed:
        output.print_text("The service is not installed: run `dreamd service install`.")
    elif is_running:
        output.print_text(f"{service.path} is installed and running.")
    else:
        output.print_text(f"{service.path} is installed and stopped: run `dreamd service install` again.")


@click.command("serve")
def start_daemon() -> None:
    """Run the daemon for every registered memory.

    \b
    Example:
      dreamd serve
    """
    configure_logging(verbose=True)
    run_daemon()
