"""`clustersim serve`: a local app whose form is a command line, and whose answers are the commands' pages."""

from typing import Annotated

from typer import Option

from clustersim.spec.errors import InputError

DEFAULT_PORT = 8642

Port = Annotated[int, Option("--port", metavar="N", help="The port to listen on. 0 picks a free one.")]


def serve(port: Port = DEFAULT_PORT) -> None:
    """Explore jobs and clusters in a browser, on this machine only.

    \b
    Example:
      clustersim serve --port 0
    """
    from clustersim.cli.serve import server

    try:
        server.serve(port)
    except InputError as error:
        raise InputError("--port", error.problem) from None
