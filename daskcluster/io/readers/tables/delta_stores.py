"""Leading `deltalake`'s own drivers to the store that an fsspec file system reaches."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import fsspec

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import shown_name

_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|[][|\\]")
#: `deltalake`'s name for each of s3fs's options.
_S3_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}
_AZURE_NAMES = ("account_key", "sas_token", "tenant_id", "client_id", "client_secret")
# With these, gcsfs looks for credentials where `deltalake` does too.
_FOUND_TOKENS = (None, "google_default", "cloud")
# `deltalake` writes with a token even when told not to sign. This key keeps it from looking for one.
_NOBODY = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}


def address(filesystem: fsspec.AbstractFileSystem, root: str) -> tuple[str, dict[str, str]]:
    """A table's URL and storage options, as `deltalake` wants them."""
    protocols = filesystem.protocol if isinstance(filesystem.protocol, tuple) else (filesystem.protocol,)
    refusal = f"{shown_name(filesystem, root)} cannot be used as a Delta Lake table, as `deltalake`"
    if misread := _MISREAD.search(root):
        raise DaskclusterError(f"{refusal} misreads the {misread[0]!r} in its path. Rename the folder.")
    if "file" in protocols:
        return Path(root).as_uri(), {}
    if "s3" in protocols:
        protocol, given = "s3", _s3(filesystem)
    elif "gs" in protocols:
        protocol, given = "gs", _google(filesystem, refusal)
    elif "abfs" in protocols:
        protocol, given = "abfs", _azure(filesystem)
    else:
        raise DaskclusterError(
            f"{refusal} reaches only disks, S3, Google Cloud Storage and Azure. Move it to one of those."
        )
    given["allow_http"] = any(str(value).startswith("http://") for value in given.values())
    options = {name: "true" if value is True else str(value) for name, value in given.items() if value}
    return f"{protocol}://{quote(root, safe='/@=')}", options


def _s3(filesystem: Any) -> dict[str, Any]:
    given = {**filesystem.storage_options, **(filesystem.storage_options.get("client_kwargs") or {})}
    return {theirs: given.get(ours) for ours, theirs in _S3_NAMES.items()}


def _google(filesystem: Any, refusal: str) -> dict[str, Any]:
    token = filesystem.storage_options.get("token")
    options: dict[str, Any] = {"google_base_url": filesystem.base.removesuffix("/storage/v1/")}
    if filesystem.credentials.credentials is None:
        options |= {"google_skip_signature": True, "google_service_account_key": json.dumps(_NOBODY)}
    elif isinstance(token, dict):
        options["google_service_account_key"] = json.dumps(token)
    elif isinstance(token, str) and os.path.isfile(token):
        options["google_application_credentials"] = token
    elif token not in _FOUND_TOKENS:
        raise DaskclusterError(f"{refusal} cannot use this kind of token. Give a service account's file.")
    return options


def _azure(filesystem: Any) -> dict[str, Any]:
    from azure.core.utils import parse_connection_string

    client, options = filesystem.service_client, {name: getattr(filesystem, name) for name in _AZURE_NAMES}
    if filesystem.connection_string:
        login = parse_connection_string(filesystem.connection_string)
        options = {"account_key": login.get("accountkey"), "sas_token": login.get("sharedaccesssignature")}
    return options | {
        "account_name": client.account_name or filesystem.account_name,
        "azure_storage_endpoint": f"{client.scheme}://{client.primary_hostname}",
        "azure_skip_signature": filesystem.storage_options.get("anon"),
    }
