"""A job's plain options as the HTTP API takes and shows them, made from `model/specs.py`.

Type checkers read `options.pyi` instead, which `make web` writes from this module.
"""

from typing import Annotated, get_args, get_origin

from pydantic import Field, create_model
from typing_extensions import TypedDict

from stoker.model.options import Option
from stoker.model.specs import OPTIONS


def _json_type(option: Option, item_bounds: object = None) -> object:
    """A tuple travels as a list."""
    if get_origin(option.annotation) is not tuple:
        return option.annotation
    item = get_args(option.annotation)[0]
    return list[Annotated[item, item_bounds] if item_bounds else item]


def _body_field(option: Option) -> tuple[object, object]:
    default = list(option.default) if isinstance(option.default, tuple) else option.default
    return (
        _json_type(option, Field(**option.item_bounds)),
        Field(default, description=option.description, **option.bounds),
    )


OptionsBody = create_model("OptionsBody", **{one.name: _body_field(one) for one in OPTIONS})
OptionsView = TypedDict("OptionsView", {one.name: _json_type(one) for one in OPTIONS if one.shown})
