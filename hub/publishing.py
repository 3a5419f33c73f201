"""`vlgbert push`: publish a model or a lookup table on the Hugging Face Hub."""

import json
import re
import shlex
import tempfile
from contextlib import suppress
from itertools import starmap
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.utils import HFValidationError, validate_repo_id

from vlgbert.errors import VLGBertError, first_line, hub_failure
from vlgbert.hub.cards import PLACEHOLDER
from vlgbert.hub.folders import CARD, MANIFEST, read_json, read_manifest
from vlgbert.hub.space_files import space_files
from vlgbert.logs import log

_REPO_TYPES = {"lookup table": "dataset", "pretrained model": "model", "classifier": "model", "export": "model"}


def check_access(repo_id: str, token: str | None = None, private: bool | None = None, repo_type: str = "model") -> None:
    """Check the Hub id, the token and the repository's visibility, so that a run fails before its long work."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise VLGBertError(f"{repo_id!r} is not a Hub id. Write it as user/name, in letters, digits and -_.") from error
    if not (token or get_token()):
        raise VLGBertError(
            "Publishing needs a Hugging Face token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    is_public = False
    with suppress(Exception):  # It may not exist yet, or the network may be down. `push` checks again.
        is_public = bool(private) and HfApi(token=token).repo_info(repo_id, repo_type=repo_type).private is False
    if is_public:
        raise _not_private(repo_id)


def _not_private(repo_id: str) -> VLGBertError:
    return VLGBertError(
        f"{repo_id} exists and is public, so nothing was uploaded. Make it private on the Hub, or choose another name."
    )


def push(
    folder: str | Path,
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | None = None,
    revision: str | None = None,
    space: bool = False,
) -> str:
    """Upload a finished folder in one commit, and return the repository's address.

    Only the files that its manifest lists are uploaded, so no training checkpoint, pickle or stray file is. Files of an
    earlier push that the folder no longer has are deleted from the repository. The folder itself is not changed.

    Args:
        private: Create the repository private, and refuse one that is public.
        revision: The branch, which is created if need be; by default `main`. Load it as `repo_id@revision`.
        space: Publish a classifier's live page as a Space, which holds the model too.
    """
    folder = Path(folder)
    manifest = read_manifest(folder)
    if manifest["kind"] not in _REPO_TYPES:
        raise VLGBertError(f"{folder} holds a {manifest['kind']}; only models and lookup tables can be pushed.")
    if missing := [name for name in (*manifest["files"], CARD) if not (folder / name).is_file()]:
        raise VLGBertError(f"{folder} has lost {', '.join(missing)}.")
    files: dict[str, Path | bytes] = {name: folder / name for name in manifest["files"]}
    if space:
        if manifest["kind"] != "classifier" and not manifest.get("classifies"):
            raise VLGBertError(f"--space needs a classifier or its export, and {folder} is neither.")
        files |= space_files(manifest["name"], manifest["license"], manifest["kind"] == "export")
    check_access(repo_id, token)
    api, repo_type = HfApi(token=token), "space" if space else _REPO_TYPES[manifest["kind"]]
    branch = None if revision == "main" else revision
    try:
        sdk = "gradio" if space else None
        address = api.create_repo(repo_id, repo_type=repo_type, private=private, exist_ok=True, space_sdk=sdk)
        if private and not api.repo_info(address.repo_id, repo_type=repo_type).private:
            raise _not_private(address.repo_id)
        if branch and not branch.startswith("refs/"):
            api.create_branch(address.repo_id, branch=branch, repo_type=repo_type, exist_ok=True)
        if not space:  # The uploaded card keeps the user's edits, and its snippets load the repository.
            files[CARD] = _pointing_at((folder / CARD).read_text(encoding="utf-8"), address.repo_id, branch).encode()
        stale = _pushed_files(api, address.repo_id, repo_type, revision) - set(files)
        operations = [*starmap(CommitOperationAdd, files.items()), *map(CommitOperationDelete, sorted(stale))]
        message = f"Upload {manifest['kind']}"
        api.create_commit(address.repo_id, operations, repo_type=repo_type, revision=revision, commit_message=message)
    except VLGBertError:
        raise
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        flags = ["--space"] * space + ["--private"] * bool(private) + (["--revision", revision] if revision else [])
        raise VLGBertError(
            f"The upload to {repo_id} failed. {hub_failure(error) or first_line(error)}\n"
            f"{folder} is whole. To try again, run: "
            f"vlgbert push {shlex.join([str(folder), repo_id, *flags])}"
        ) from error
    log.info(f"Published {address}" + ("" if space else f". Load it as {_full_name(address.repo_id, branch)}"))
    return str(address)


def _full_name(repo_id: str, branch: str | None) -> str:
    return f"{repo_id}@{branch}" if branch else repo_id


def _pointing_at(card: str, repo_id: str, branch: str | None) -> str:
    """Return the card with its snippets loading the repository. Other libraries take the branch as an argument."""
    quoted = re.escape(f'"{PLACEHOLDER}"')
    if branch:
        argument = rf"(?:\bmodel=|load_dataset\(|from_pretrained\()(?:{quoted}|model\b)"
        card = re.sub(argument, lambda match: f"{match[0]}, revision={json.dumps(branch)}", card)
    card = re.sub(rf"{quoted}(?=, revision=)|(?<=model = ){quoted}", f'"{repo_id}"', card)
    return card.replace(PLACEHOLDER, _full_name(repo_id, branch))


def _pushed_files(api: HfApi, repo_id: str, repo_type: str, revision: str | None) -> set[str]:
    """Return the files of an earlier push, as its manifest lists them. Files that the owner added are not listed."""
    present = set(api.list_repo_files(repo_id, repo_type=repo_type, revision=revision))
    if MANIFEST not in present:
        return set()
    with tempfile.TemporaryDirectory() as cache:
        path = api.hf_hub_download(repo_id, MANIFEST, repo_type=repo_type, revision=revision, cache_dir=cache)
        return present.intersection(read_json(path).get("files", ()))
