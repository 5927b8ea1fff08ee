"""Writes the types of `stoker.protocol.options`, whose classes are made at run time, for mypy."""

import re
from inspect import formatannotation
from pathlib import Path
from typing import get_type_hints

from stoker.protocol import options

PATH = Path(options.__file__).with_suffix(".pyi")
_TEMPLATE = """\
# Written by `make web` from the options in model/specs.py. Do not edit.

from typing import Literal

from pydantic import BaseModel
from typing_extensions import TypedDict

class OptionsBody(BaseModel):
{body}

class OptionsView(TypedDict):
{view}
"""


def stub() -> str:
    body = get_type_hints(options.OptionsBody)
    return _TEMPLATE.format(
        body="\n".join(
            f"{_line(name, body[name])} = ..." for name in options.OptionsBody.model_fields
        ),
        view="\n".join(_line(*field) for field in get_type_hints(options.OptionsView).items()),
    )


def _line(name: str, annotation: object) -> str:
    text = re.sub(r"Optional\[(.*)]", r"\1 | None", formatannotation(annotation))
    return f"    {name}: {text}".replace("'", '"')


if __name__ == "__main__":
    PATH.write_text(stub())
