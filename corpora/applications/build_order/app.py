"""Builds packages after those that they need.

The bug: the order is that of a set, so it depends on the hash seed.
"""

import argparse
import hashlib
import json
import sys

import manifest


def closure(packages, wanted):
    """The wanted packages, and all that they need."""
    found = set()
    pending = list(wanted)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending.extend(packages[name].needs)
    return found


def build(package, artifacts, flags):
    inputs = [artifacts[name] for name in package.needs]
    digest = hashlib.sha256(" ".join([package.name, *flags, *inputs]).encode())
    return digest.hexdigest()[:12]


def command_build(packages, options):
    artifacts = {}
    flags = ["-O2"] if options.release else ["-g"]
    for name in closure(packages, options.targets):
        if not options.quiet:
            print("building", manifest.describe(packages[name]))
        artifacts[name] = build(packages[name], artifacts, flags)
    if options.json:
        json.dump(artifacts, sys.stdout, indent=2)
    return 0


def command_list(packages):
    for package in packages.values():
        print(manifest.describe(package))
    return 0


def main(argv=None):
    parser = argparse.ArgumentParser(prog="build_order")
    parser.add_argument("targets", nargs="*", default=["cli"])
    parser.add_argument("--list", action="store_true", help="only list the packages")
    parser.add_argument("--release", action="store_true")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true")
    output.add_argument("--quiet", action="store_true")
    options = parser.parse_args(argv)

    try:
        packages = manifest.load()
    except manifest.ManifestError as error:
        print(f"bad manifest: {error}", file=sys.stderr)
        return 2
    if options.list:
        return command_list(packages)
    return command_build(packages, options)


if __name__ == "__main__":
    raise SystemExit(main())
