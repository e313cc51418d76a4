"""Take out of a policy the names that erased events brought. What it learned from them stays."""

from collections.abc import Collection
from dataclasses import replace

from otree_cli.deciding.decider import Decider
from otree_cli.features.column_encoding import TextColumn
from otree_cli.features.encoding import Encoder
from otree_cli.io.spelling import fold, fold_name


def without_names(decider: Decider, columns: Collection[str], value: tuple[str, str] | None) -> Decider:
    """The policy without these `columns`, which are folded, or itself if it has nothing to forget.

    Only a policy that took its columns from its events gives them up, and it takes them back if they return.
    A fitted one gives up a category, given as a `value` with its feature, and keeps that category's weights.
    """
    schema = decider.schema
    encoder = _without(schema.encoder, columns, value)
    catalogue = schema.catalogue
    if catalogue and (kept := _without(catalogue.encoder, columns, value)) is not catalogue.encoder:
        catalogue = replace(catalogue, encoder=kept)
    if encoder is schema.encoder and catalogue is schema.catalogue:
        return decider
    explanation = decider.explanation
    if explanation and value:
        groups = (
            replace(group, who="") if fold(value[1]) in fold(group.who) else group
            for group in explanation.groups
        )
        explanation = replace(explanation, groups=tuple(groups))
    return replace(
        decider, schema=replace(schema, encoder=encoder, catalogue=catalogue), explanation=explanation
    )


def _without(encoder: Encoder, names: Collection[str], value: tuple[str, str] | None) -> Encoder:
    columns = encoder.columns
    if encoder.takes_new_columns:
        columns = tuple(column for column in columns if fold_name(column.name) not in names)
    if value:
        columns = tuple(
            column.without(value[1])
            if isinstance(column, TextColumn) and fold_name(column.name) == fold_name(value[0])
            else column
            for column in columns
        )
    return encoder if columns == encoder.columns else replace(encoder, columns=columns)
