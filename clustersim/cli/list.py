"""`clustersim list`."""

from clustersim.cli import options
from clustersim.cli.outputs import print_json
from clustersim.formats import list_presets


def list_(as_json: options.Json = False) -> None:
    """List the preset workloads and topologies.

    \b
    Example:
      clustersim list --json
    """
    presets = list_presets()
    if as_json:
        print_json(presets)
    else:
        from clustersim.report.presets import print_presets

        print_presets(presets)
