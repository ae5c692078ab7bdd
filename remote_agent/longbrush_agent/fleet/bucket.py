"""The user's bucket, through obstore. Every failure is a `BucketError` that names no secret."""

import contextlib
import re
import secrets
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore import exceptions
from obstore.store import AzureStore, S3Store

from longbrush_agent.contract.errors import LongbrushError, printable
from longbrush_agent.contract.fleet import Place

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

ROOT = "longbrush/v1"
MAX_OBJECT_BYTES = 1 << 30  # of one that is read into memory
_REFUSALS = re.compile(r"\b40[0134] [A-Z]|NoSuchBucket|ContainerNotFound")


class BucketError(LongbrushError):
    pass


class Bucket:
    """Keys are relative to `folder`."""

    def __init__(self, place: Place, secret: str, folder: str) -> None:
        self._place, self._secret = place, secret
        client: ClientConfig = {
            "allow_http": place.endpoint.startswith("http://"),
            "connect_timeout": timedelta(seconds=10),
            "read_timeout": timedelta(seconds=60),
            "timeout": timedelta(hours=6),  # a model may be 30 GB
        }
        retry: RetryConfig = {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}
        prefix = f"{ROOT}/{folder}"
        self._store: S3Store | AzureStore
        # With its key given, obstore never asks a cloud's metadata service for one.
        with self._explained():
            if place.kind == "azure":
                self._store = AzureStore(
                    place.name,
                    prefix=prefix,
                    account_name=place.key_id,
                    account_key=secret,
                    endpoint=place.endpoint or f"https://{place.key_id}.blob.core.windows.net",
                    client_options=client,
                    retry_config=retry,
                )
            else:
                region = place.region or ("auto" if place.endpoint else "us-east-1")
                self._store = S3Store(
                    place.name,
                    prefix=prefix,
                    access_key_id=place.key_id,
                    secret_access_key=secret,
                    region=region,
                    endpoint=place.endpoint or f"https://s3.{region}.amazonaws.com",
                    client_options=client,
                    retry_config=retry,
                )

    def create(self, key: str, data: bytes) -> bool:
        """False if there is one already, which is left as it is."""
        with self._explained():
            try:
                self._store.put(key, data, mode="create")
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True

    def put(self, key: str, data: bytes | Path) -> None:
        with self._explained():
            self._store.put(key, data)

    def get(self, key: str) -> bytes | None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            found = self._store.get(key)
            if found.meta["size"] > MAX_OBJECT_BYTES:
                raise BucketError("bucket", f"{key} in the bucket is over a gigabyte.")
            return bytes(found.bytes())
        return None

    def blocks(self, key: str, start: int = 0) -> Iterator[bytes]:
        with self._explained():
            found = self._store.get(key, options={"range": {"offset": start}} if start else None)
            yield from map(bytes, found.stream())

    def sizes(self, folder: str = "") -> dict[str, int]:
        """By key."""
        with self._explained():
            pages = self._store.list(folder or None, chunk_size=1000)
            return {each["path"]: each["size"] for page in pages for each in page}

    def delete(self, *keys: str) -> None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            if keys:
                self._store.delete(keys)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            said = str(error).replace(self._secret, "…")
            denied = exceptions.PermissionDeniedError, exceptions.UnauthenticatedError
            name = f"The bucket {self._place.name}"
            if isinstance(error, (*denied, FileNotFoundError)) or _REFUSALS.search(said):
                code = re.search(r"<Code>(\w+)", said)
                message = (
                    f"{name} is not there, or refuses the key{f' ({code[1]})' if code else ''}."
                )
                remedy = "Check its name, its region, and that the key may read, write and delete."
                raise BucketError("bucket_refused", message, remedy) from None
            cause = printable(said.partition("\n")[0]).rpartition(" - ")[2][:200].rstrip(".")
            message = f"{name} cannot be reached: {cause}."
            remedy = "Check its address, and the connection."
            raise BucketError("bucket", message, remedy, transient=True) from None


def try_bucket(place: Place, secret: str) -> None:
    """Raise unless it does all that a run relies on."""
    bucket, key = Bucket(place, secret, "trial"), secrets.token_hex(8)
    bucket.create(key, b"first")
    try:
        if bucket.create(key, b"second") or bucket.get(key) != b"first":
            message = (
                f"The bucket {place.name} ignores create-only writes, which store a picture once."
            )
            remedy = "Use Cloudflare R2, Amazon S3 or Azure Blob Storage."
            raise BucketError("bucket_refused", message, remedy)
        if key not in bucket.sizes():
            message = f"The bucket {place.name} does not list what was just stored in it."
            raise BucketError("bucket_refused", message, "Use another.")
    finally:
        bucket.delete(key)
