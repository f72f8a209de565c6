"""Prints what graphc and its tests require, for pip. With --lowest, each is pinned to its lower bound."""

import argparse
import tomllib
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lowest", action="store_true")
    parser.add_argument("extras", nargs="*", help="those of pyproject.toml to add")
    options = parser.parse_args()
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("test", *options.extras)]
    for requirements in (project["dependencies"], *extras):
        for requirement in requirements:
            print(requirement.replace(">=", "==") if options.lowest else requirement)


if __name__ == "__main__":
    main()
