"""A command's `--help`, laid out as a manual page is. Typer's own shows Python types, and is slower."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand, TyperOption


class ManualCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (one for one in self.get_params(ctx) if not isinstance(one, TyperOption))
        return ["[OPTIONS]", *map(_synopsis, arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            usual = "Options" if isinstance(parameter, TyperOption) else "Arguments"
            title = getattr(parameter, "rich_help_panel", None) or usual
            sections.setdefault(title, []).append((_synopsis(parameter), parameter.help or ""))
        for title, entries in sections.items():
            with formatter.section(title):
                formatter.write_dl(entries)


def _synopsis(parameter: Any) -> str:
    names = [*sorted(parameter.opts, key=len), *parameter.secondary_opts]
    flags = names if isinstance(parameter, TyperOption) else []
    return f"{', '.join(flags)} {parameter.metavar or ''}".strip()
