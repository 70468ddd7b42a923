"""From `storage_options`, as fsspec or object_store spell them, to the command's options and variables."""

import json
from collections.abc import Mapping
from typing import Any

from zarrsmith.errors import UsageError

VARIABLES = {
    "key": "AWS_ACCESS_KEY_ID",
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret": "AWS_SECRET_ACCESS_KEY",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
    "region": "AWS_REGION",
    "region_name": "AWS_REGION",
    "account_name": "AZURE_STORAGE_ACCOUNT_NAME",
    "account_key": "AZURE_STORAGE_ACCOUNT_KEY",
    "sas_token": "AZURE_STORAGE_SAS_TOKEN",
    "connection_string": "AZURE_STORAGE_CONNECTION_STRING",
    "tenant_id": "AZURE_TENANT_ID",
    "client_id": "AZURE_CLIENT_ID",
    "client_secret": "AZURE_CLIENT_SECRET",
}
OPTIONS = {
    "endpoint": "endpoint",
    "endpoint_url": "endpoint",
    "anon": "anonymous",
    "skip_signature": "anonymous",
    "profile": "profile",
}
# These tune fsspec itself, and users pass one dictionary to both.
WITHOUT_EFFECT = {"use_listings_cache", "skip_instance_cache", "default_block_size", "default_cache_type", "project"}


def split(storage_options: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The options, and what takes the place of environment variables. Only the latter may be secret."""
    given = dict(storage_options or {})
    layers = (given, given.pop("client_kwargs", None) or {})
    given = {name.lower(): value for layer in layers for name, value in layer.items() if value is not None}
    options: dict[str, Any] = {}
    variables: dict[str, str] = {}
    for name, value in given.items():
        if name in OPTIONS:
            options[OPTIONS[name]] = value
        elif name in VARIABLES or name.startswith(("aws_", "google_", "azure_")):
            variables[VARIABLES.get(name, name.upper())] = str(value)
        elif name not in WITHOUT_EFFECT | {"token"}:
            known = ", ".join([*VARIABLES, "token", *OPTIONS])
            raise UsageError(f"storage_options: {name!r} is not supported. Use {known}, or a variable's name.")
    match given.get("token"):
        case None | "google_default":
            pass
        case token if "AWS_ACCESS_KEY_ID" in variables:
            variables["AWS_SESSION_TOKEN"] = str(token)
        case "anon":
            options["anonymous"] = True
        case "cloud":
            options["machine_identity"] = True
        case Mapping() as account:
            variables["GOOGLE_SERVICE_ACCOUNT_KEY"] = json.dumps(account)
        case path:
            variables["GOOGLE_APPLICATION_CREDENTIALS"] = str(path)
    return options, variables
