"""`longbrush gallery board` and `longbrush gallery tag`, which have the same commands."""

from typing import Annotated

import typer

from longbrush.cli.gallery_shell import Pictures, Where, gallery_command, selected_ids, show_change
from longbrush.cli.shell import JsonFlag, table
from longbrush.core.library.pictures.index import LabelKind

Name = Annotated[str, typer.Argument(metavar="NAME")]


def _commands(kind: LabelKind) -> typer.Typer:
    app = typer.Typer(help=f"Gather pictures with {kind}s.", no_args_is_help=True)

    @app.command("list", help=f"List the {kind}s.")
    def list_labels(as_json: JsonFlag = False) -> None:
        with gallery_command(as_json) as (shell, gallery):
            counts = gallery.catalogue.labels(kind)
            shell.answer = {f"{kind}s": [{"name": n, "count": c} for n, c in counts.items()]}
            rows = [[f"{count:,}", name] for name, count in counts.items()]
            shell.lines = table([["PICTURES", "NAME"], *rows]) if rows else [f"No {kind}s yet."]

    @app.command(help=f"Add pictures to a {kind}, which is made if need be.")
    def add(
        name: Name, pictures: Pictures = None, where: Where = None, as_json: JsonFlag = False
    ) -> None:
        with gallery_command(as_json) as (shell, gallery):
            if kind == LabelKind.BOARD and not pictures and where is None:
                show_change(shell, gallery.marks.create(kind, name))
            else:
                ids = selected_ids(gallery, pictures, where)
                show_change(shell, gallery.marks.attach(kind, name, ids))

    @app.command(help=f"Take pictures out of a {kind}.")
    def remove(
        name: Name, pictures: Pictures = None, where: Where = None, as_json: JsonFlag = False
    ) -> None:
        with gallery_command(as_json) as (shell, gallery):
            ids = selected_ids(gallery, pictures, where)
            show_change(shell, gallery.marks.detach(kind, name, ids))

    @app.command(help=f"Give a {kind} another name.")
    def rename(
        name: Name, new: Annotated[str, typer.Argument(metavar="NEW")], as_json: JsonFlag = False
    ) -> None:
        with gallery_command(as_json) as (shell, gallery):
            show_change(shell, gallery.marks.rename(kind, name, new))

    @app.command(help=f"Delete a {kind}. Its pictures stay.")
    def delete(name: Name, as_json: JsonFlag = False) -> None:
        with gallery_command(as_json) as (shell, gallery):
            show_change(shell, gallery.marks.delete_label(kind, name))

    return app


boards, tags = _commands(LabelKind.BOARD), _commands(LabelKind.TAG)
