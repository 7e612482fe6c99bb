"""Reads the list of packages."""

import configparser
from typing import NamedTuple

DEFAULT = """
[core]
version = 2.1
[net]
version = 1.4
needs = core
[cli]
version = 0.9
needs = net
"""


class Package(NamedTuple):
    name: str
    version: str
    needs: list


class ManifestError(Exception):
    pass


def load(text=DEFAULT):
    parser = configparser.ConfigParser()
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ManifestError(str(error)) from error
    packages = {}
    for name in parser.sections():
        section = parser[name]
        packages[name] = Package(name, section.get("version", "0"), section.get("needs", "").split())
    return packages


def describe(package):
    return f"{package.name} {package.version}"
