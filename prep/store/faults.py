"""Sorts obstore's errors into those worth a retry and the rest, and words them for the user.

obstore gives a status and the server's error code only within its message, hence the searches.
"""

import re

from obstore import exceptions

from prep.errors import AccessDeniedError, NotFoundError, StoreError
from prep.store.connection import Connection

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"(?:<Code>|\(code: )(\w+)")  # the second is for one key of a bulk delete
_RETRY_CODES = ("ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "SlowDown")
_ODD_KEY = re.compile(r'(?:Path|Error parsing Path) "(.*?)"(?: contained|: Encountered)', re.DOTALL)
_REFUSED = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError


def status_of(error: Exception) -> int | None:
    """Returns the HTTP status that the server answered with, if it did."""
    if "without LOCATION" in str(error):
        return 301
    found = _STATUS.search(str(error))
    return int(found[1]) if found else None


def asks_for_retry(error: Exception) -> bool:
    """True if the server's answer asks for the request to be sent again."""
    return status_of(error) in (408, 429) or _code_of(error) in _RETRY_CODES


def may_pass(error: Exception, connection: Connection) -> bool:
    """True if the same request could succeed later."""
    if asks_for_retry(error) or _is_failed_renewal(error, connection):
        return True
    if not isinstance(error, exceptions.GenericError) or _ODD_KEY.search(str(error)):
        return False
    if _code_of(error) == "AccessDenied":
        return False
    status = status_of(error)
    return "builder error" not in str(error) and (status is None or status >= 500 or status == 409)


def starts_past_the_end(error: Exception) -> bool:
    return status_of(error) == 416 or "StartTooLarge" in str(error)


def has_timed_out(error: Exception) -> bool:
    return status_of(error) is None and "TimedOut" in str(error)


def explained(
    error: Exception, connection: Connection, root: str, action: str, place: str
) -> StoreError:
    """Converts a lasting fault to a `StoreError`. `root` is the bucket, `place` the file."""
    text, code, status = str(error), _code_of(error), status_of(error)
    failed = f"Cannot {action} {place}"
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return StoreError(
            f"The {connection.noun} {root} does not exist.", "Create it, or check its name."
        )
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
        return NotFoundError(f"{place} does not exist.", "Check the URL.")
    if _is_failed_renewal(error, connection):
        reason = " ".join(str(connection.credential_failure).split()).rstrip(".")
        return StoreError(
            f"{failed}: the credentials could not be got or renewed ({reason}).",
            "Sign in again, or check the role, process or provider that they come from.",
        )
    if isinstance(error, _REFUSED) or status in (401, 403) or code == "AccessDenied":
        return AccessDeniedError(
            f"{failed}: access was refused ({code or f'HTTP {status or 403}'}).",
            f"Check the credentials ({connection.credentials_hint}) and their rights.",
        )
    if odd := _ODD_KEY.search(text):
        return StoreError(
            f"{failed}: the key {odd[1]!r} has an empty part, a `.` or `..`, or a control "
            "character, and cannot be used as a path.",
            "Rename or delete that object.",
        )
    if isinstance(error, exceptions.NotSupportedError):
        return StoreError(
            f"{failed}: the server does not answer ranged requests.",
            "Serve the folder with one that does, such as nginx.",
        )
    if root.startswith("s3") and (status == 301 or code == "AuthorizationHeaderMalformed"):
        return StoreError(
            f"The bucket {root} is in another region.", "Set AWS_REGION to its region."
        )
    if "invalid peer certificate" in text.lower() or "InvalidCertificate" in text:
        bundle = "AWS_CA_BUNDLE" if root.startswith("s3") else "SSL_CERT_FILE"
        return StoreError(
            f"{failed}: the server's certificate is not trusted.",
            f"Check the address; for a private authority, name its PEM file in {bundle}.",
        )
    reason = "it timed out" if has_timed_out(error) else code or text.partition("\n")[0][:300]
    return StoreError(
        f"{failed}: {reason}.",
        f"Check that the store is up, has space, and is at this address "
        f"({connection.address_hint}); then try again.",
    )


def _code_of(error: Exception) -> str | None:
    found = _CODE.search(str(error))
    return found and found[1]


def _is_failed_renewal(error: Exception, connection: Connection) -> bool:
    """True for a refusal with no HTTP status, which came from the credential provider."""
    is_local = isinstance(error, _REFUSED) and status_of(error) is None
    return is_local and connection.credential_failure is not None
