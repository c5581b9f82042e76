"""The manual's JSON Schemas."""

import json

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from harness import ROOT


def validator(name):
    schemas = {file.name: json.loads(file.read_text()) for file in (ROOT / "docs/schemas").glob("*.json")}
    Draft202012Validator.check_schema(schemas[name])
    registry = Registry().with_resources((file, Resource.from_contents(schema)) for file, schema in schemas.items())
    return Draft202012Validator(schemas[name], registry=registry)
