"""`gatekeeper schema`: the JSON Schema of a kind of file."""

import argparse

from gatekeeper.analysis.editor_schemas import MODELS, render_json_schema


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=MODELS, default="policy", help="default: policy")


def run_command(options: argparse.Namespace) -> int:
    print(render_json_schema(options.kind), end="")
    return 0
