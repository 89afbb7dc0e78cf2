"""Renders conversations through a model's chat template, in Jinja2's sandbox.

Standard input has a JSON object: `template`, its `variables` and the `conversations`, each
with variables of its own. Standard output gets one with an `error`, or with their `results`: a
`text` or a `refusal` for each. The exit code is 3 without Jinja2.
"""

import sys

# Under -c, modules would be looked for in the user's working folder first.
sys.path = [folder for folder in sys.path if folder]

import json
import resource
from datetime import datetime
from typing import Any, NoReturn

try:
    from jinja2 import Template, TemplateError, nodes
    from jinja2.ext import Extension, loopcontrols
    from jinja2.parser import Parser
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from jinja2.utils import Namespace
except ImportError:
    sys.exit(3)

# A prompt that held today's date would make a run another one tomorrow.
DATE = datetime(2025, 1, 1)
SECONDS, BYTES = 10, 1 << 30


class Generation(Extension):
    """The block marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Variables(Namespace):
    """Python would take a name with underscores for one of the object's own methods."""

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            refuse(f"a template may not set {name}")
        super().__setitem__(name, value)


def namespace(*given: Any, **named: Any) -> Variables:
    variables = Variables()
    for name, value in dict(*given, **named).items():
        variables[name] = value
    return variables


def refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes for HTML, and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def result_of(template: Template, variables: dict[str, Any]) -> dict[str, str]:
    try:
        return {"text": template.render(**variables)}
    except Exception as error:
        return {"refusal": f"{type(error).__name__}: {error}"}


def render(job: dict[str, Any]) -> list[dict[str, str]]:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    sandbox.filters["tojson"] = to_json
    sandbox.globals.update(raise_exception=refuse, strftime_now=DATE.strftime)
    # Functions, so that no template holds a class.
    sandbox.globals.update(namespace=namespace, dict=lambda *given, **named: dict(*given, **named))
    template = sandbox.from_string(job["template"])
    shared = {"tools": None, "documents": None} | job["variables"]
    return [result_of(template, shared | own) for own in job["conversations"]]


def main() -> None:
    for kind, most in ((resource.RLIMIT_CPU, SECONDS), (resource.RLIMIT_DATA, BYTES)):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard < 0 else min(most, hard), hard))
    try:
        json.dump({"results": render(json.load(sys.stdin.buffer))}, sys.stdout)
    except Exception as error:
        json.dump({"error": f"{type(error).__name__}: {error}"}, sys.stdout)


main()
