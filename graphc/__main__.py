"""The `graphc` command."""

from __future__ import annotations

import argparse
import ast
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from graphc import optimizer
from graphc._disk.atomic import replacing
from graphc._explain import target, text
from graphc._explain.explanation import Explanation
from graphc._running.report import printable
from graphc._version import __version__
from graphc.executor import _binding
from graphc.runtime.errors import GraphcError, InvalidValueError

__all__ = ["main"]

_FORMATS = {
    "text": Explanation.__str__,
    "json": Explanation.to_json,
    "dot": Explanation.to_dot,
    "svg": Explanation.to_svg,
    "html": Explanation.to_html,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidValueError(message)


def _pair(option: str) -> tuple[str, str]:
    name, _, value = option.rpartition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{option!r} is not NAME=VALUE")
    return name, value


def _shape(option: str) -> tuple[str, tuple[int, ...]]:
    name, value = _pair(option)
    try:
        return name, tuple(int(n) for n in value.strip("()").rstrip(",").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{option!r} is not a name and a shape, such as data=32,100") from None


def _optimizer(option: str) -> tuple[str, dict[str, Any]]:
    name, *settings = option.split(",")
    try:
        return name, {key: ast.literal_eval(value) for key, value in map(_pair, settings)}
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{option!r} is not a name and settings, such as sgd,momentum=0.9") from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="graphc", description="A graph compiler for sparse models.")
    parser.add_argument("--version", action="version", version=f"graphc {__version__}")
    about = "Show a model's storage types, fallbacks, kernels and memory, without allocating or compiling it."
    explain = parser.add_subparsers(dest="command", required=True).add_parser(
        "explain",
        help=about,
        description=about,
        epilog="Exits with 0, with 1 for a fallback under --strict or a table scan under --table-scans error, and "
        "with 2 for bad input.",
    )
    add = explain.add_argument
    add("target", metavar="TARGET", help="a symbol's JSON file, or model.py:name for a symbol or a function giving one")
    add("--shape", type=_shape, action="append", default=[], metavar="NAME=32,100", help="an input's shape; repeatable")
    add("--stype", type=_pair, action="append", default=[], metavar="NAME=csr", help="a storage type; repeatable")
    add("--dtype", type=_pair, action="append", default=[], metavar="NAME=float64", help="a dtype; repeatable")
    add("--grad-req", action="append", default=[], metavar="[NAME=]REQ", help="write (the default), add or null")
    add("--optimizer", type=_optimizer, metavar="NAME[,KEY=VALUE...]", help="explain a whole step, as in adam,wd=0.01")
    add("--format", choices=list(_FORMATS), help="by default that of FILE's extension, or text")
    add("-o", "--output", metavar="FILE", help="write to this file")
    add("--strict", action="store_true", help="exit with 1 if there is any fallback")
    add("--table-scans", choices=["report", "error"], default="report", help="error: exit with 1 if there is any")
    return parser


def _grad_req(options: Sequence[str]) -> str | dict[str, str]:
    named = {name: request for name, _, request in (option.rpartition("=") for option in options)}
    if "" in named and len(named) > 1:
        raise InvalidValueError("--grad-req takes one request for all arguments, or NAME=REQ for each, but not both")
    return named.get("", named) if named else "write"


def _explain(options: argparse.Namespace) -> int:
    grad_req, net = _grad_req(options.grad_req), target.load(options.target)
    rule = options.optimizer and optimizer.create(options.optimizer[0], **options.optimizer[1])
    dtypes, stypes, shapes = dict(options.dtype), dict(options.stype), dict(options.shape)
    found = _binding.explain(net, None, rule, None, grad_req, dtypes, stypes, "ignore", shapes)
    extension = os.path.splitext(options.output or "")[1][1:]
    chosen = options.format or (extension if extension in _FORMATS else "text")
    if options.output is not None:
        with replacing(options.output) as file:
            file.write(f"{_FORMATS[chosen](found)}\n".encode())
    elif chosen == "text":
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        _print(text.render(found, text.coloured if colour else text.plain), sys.stdout.encoding)
    else:
        _print(_FORMATS[chosen](found), "utf-8")
    if (options.strict and found.fallbacks) or (options.table_scans == "error" and found.table_scans):
        if options.output is not None or chosen != "text":
            print(found.fallbacks, file=sys.stderr)
        return 1
    return 0


def _print(document: str, encoding: str) -> None:
    try:
        sys.stdout.buffer.write(f"{document}\n".encode(encoding, "backslashreplace"))
        sys.stdout.flush()
    except OSError as error:  # Python flushes once more as it exits, which must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InvalidValueError(f"cannot write the report: {error.strerror}") from error


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        return _explain(_parser().parse_args(arguments))
    except GraphcError as error:
        print(f"graphc: {printable(' '.join(error.message.splitlines()))}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
