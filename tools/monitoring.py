"""What the score and monitor roles cost, in CPU time for each request: `python -m tools.monitoring`."""

import tempfile
import uuid
from pathlib import Path

import click
from msgspec.structs import replace

from pipeline.adapters.topics import create_topics
from pipeline.settings import Http, Settings
from tools.harness import output
from tools.measuring import cost_of_catching_up


@click.command()
@click.option("--bootstrap-servers", required=True, help="A Kafka to leave some topics on.")
@click.option("--requests", default=1_000_000, show_default=True)
def main(bootstrap_servers, requests):
    """Each role works through a simulated week. What it costs on empty topics is taken off."""
    with tempfile.TemporaryDirectory() as folder:

        def pipeline(requests):
            name = f"monitoring-{uuid.uuid4().hex[:8]}"
            settings = Settings(bootstrap_servers=bootstrap_servers, prefix=f"{name}.", http=Http(port=0))
            settings = replace(settings, state_dir=str(Path(folder, name)))
            create_topics(settings)
            if requests:
                output("simulate", Path(folder, f"{name}-events"), "--requests", requests)
                output("produce", Path(folder, f"{name}-events"), settings=settings)
                output("run", "ingest", "join", "--until-caught-up", settings=settings)
            return {role: cost_of_catching_up(settings, role) for role in ("score", "monitor")}

        # The first compiles the kernels.
        _, empty, full = map(pipeline, (1000, 0, requests))
    for role, cost in full.items():
        micros = 1e6 * (cost.cpu_s[role] - empty[role].cpu_s[role]) / requests
        click.echo(f"{role}: {micros:.1f} µs of CPU a request, and at most {cost.peak_mb[role]} MB")


if __name__ == "__main__":
    main()
