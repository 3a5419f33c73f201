"""`vlgbert push`: publish a model or a lookup table on the Hugging Face Hub."""

import shlex
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.utils import HFValidationError, validate_repo_id

from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub.cards import CARD, PLACEHOLDER
from vlgbert.hub.folders import read_manifest
from vlgbert.logs import log

_REPO_TYPES = {"lookup table": "dataset", "pretrained model": "model", "classifier": "model", "export": "model"}


def check_access(repo_id: str, token: str | None = None) -> None:
    """Fail before the long work, where that can be known without the network."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise VLGBertError(f"{repo_id!r} is not a Hub id. Write it as user/name, in letters, digits and -_.") from error
    if not (token or get_token()):
        raise VLGBertError(
            "Publishing needs a Hugging Face token with write access. Run `hf auth login`, or set HF_TOKEN."
        )


def push(folder: str | Path, repo_id: str, *, private: bool | None = None, token: str | None = None) -> str:
    """Upload a finished folder in one commit, and return the repository's address.

    Only the files that its manifest lists go up: no checkpoint, pickle or stray file. The folder is left as it is.
    """
    folder = Path(folder)
    manifest = read_manifest(folder)
    if manifest["kind"] not in _REPO_TYPES:
        raise VLGBertError(f"{folder} holds a {manifest['kind']}; only models and lookup tables can be pushed.")
    if missing := [name for name in (*manifest["files"], CARD) if not (folder / name).is_file()]:
        raise VLGBertError(f"{folder} has lost {', '.join(missing)}.")
    check_access(repo_id, token)
    api, repo_type = HfApi(token=token), _REPO_TYPES[manifest["kind"]]
    try:
        address = api.create_repo(repo_id, repo_type=repo_type, private=private, exist_ok=True)
        # The card goes up with the user's own edits, and with its snippets pointing at the repository.
        card = (folder / CARD).read_text(encoding="utf-8").replace(PLACEHOLDER, address.repo_id)
        files = [CommitOperationAdd(name, folder / name) for name in manifest["files"]]
        operations = [*files, CommitOperationAdd(CARD, card.encode())]
        api.create_commit(address.repo_id, operations, repo_type=repo_type, commit_message=f"Upload {manifest['kind']}")
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise VLGBertError(
            f"The upload to {repo_id} failed ({first_line(error)}).\n"
            f"{folder} is whole. Check the token and the network, then run: "
            f"vlgbert push {shlex.join([str(folder), repo_id])}"
        ) from error
    log.info(f"Published {address}")
    return str(address)
