"""What every command has in common: how it treats repeated options and bad input."""

from typing import Any

from typer.core import TyperCommand, TyperOption

from clustersim.cli.errors import exiting_cleanly
from clustersim.cli.parsing import record_once


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with exiting_cleanly():
            self._refuse_conflicting_repeats(args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with exiting_cleanly():
            return super().invoke(ctx)

    def _refuse_conflicting_repeats(self, args: list[str]) -> None:
        """Left alone, `--gpus 8 --gpus 16` would silently mean 16."""
        options = [each for each in self.params if isinstance(each, TyperOption) and not each.is_flag]
        by_name = {name: option for option in options for name in option.opts}
        given: dict[str, str] = {}
        words = iter(args)
        for word in words:
            name, equals, value = word.partition("=")
            if option := by_name.get(name):
                value = value if equals else next(words, "")
                if not option.multiple:
                    record_once(given, name, value, name)
