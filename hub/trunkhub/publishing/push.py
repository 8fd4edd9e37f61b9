"""`push`: one commit with a model and its evidence, read back before it counts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Unpack

from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from trunkhub.cards.evidence import Evidence, gather
from trunkhub.cards.metadata import check_license
from trunkhub.cards.render import Place
from trunkhub.cards.writing import model_card
from trunkhub.catalog.editing import check_name_is_free, register_entry
from trunkhub.catalog.entries import published_name
from trunkhub.catalog.folders import describe_model
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, as_option
from trunkhub.core.files import PathLike, output_file
from trunkhub.core.keywords import with_defaults
from trunkhub.formats.card import Card, read_card
from trunkhub.formats.model_folder import CARD, CONFIG, provenance_of, read_config
from trunkhub.models.authors import authors_settings
from trunkhub.models.resolver import resolve_model
from trunkhub.models.stored import local_copy
from trunkhub.publishing.bundle import (
    Upload,
    bundle,
    describes_weights,
    published_config,
    upload_of,
)
from trunkhub.publishing.notes import join_notes, stamped
from trunkhub.publishing.options import PushOptions
from trunkhub.publishing.repository import Repository, Revision, open_repository


@dataclass(frozen=True, kw_only=True)
class PushResult:
    """What a push published or, after a dry run, would publish."""

    repo: str
    """`owner/name`."""
    url: str
    """The repository's page."""
    public: bool
    """Whether anybody can see it."""
    tag: str | None
    """The name given to the commit, if any."""
    catalog_name: str
    """The model's name in a catalog that lists the repository or its namespace."""
    files: dict[str, dict[str, int | str]]
    """The `size` and `sha256` of each file."""
    removed: tuple[str, ...] = ()
    """Results, exports and training files of the weights that were replaced."""
    commit: str | None = None
    """None after a dry run."""
    changed: bool = False
    """Whether a commit was made. Repeating a push makes none."""


def push(model: PathLike, repo: str, **options: Unpack[PushOptions]) -> PushResult:
    """Publish a model to the Hugging Face Hub in one commit, and verify what arrived.

    Args:
        model: A model or run folder, a catalog or timm name, or `hf-hub:owner/name`.
        repo: `owner/name`. It is created if need be.
        **options: Any of `PushOptions`.

    Returns:
        The files that were sent, and their commit.
    """
    options = with_defaults(PushOptions, options)
    tag = options["tag"]
    catalog = options["catalog"]

    _check_names(repo, tag)
    chosen = check_license(options["license"])
    ref = resolve_model(model)
    evidence = gather(local_copy(ref)[0], ref.name, cached=False)
    config = evidence.config | authors_settings(ref, evidence.config)
    evidence = replace(evidence, config=config)
    name = published_name(evidence.config["architecture"], repo)
    catalog_file = None if catalog is None else output_file(catalog, ".yaml", ".yml")
    if catalog_file:
        check_name_is_free(catalog_file, name, repo)

    pending = _PendingPush(
        repo, evidence, bundle(evidence), read_card(evidence.folder / CARD), chosen
    )
    url = f"{constants.ENDPOINT}/{repo}"
    plan = PushResult(
        repo=repo, url=url, public=options["public"], tag=tag, catalog_name=name, files={}
    )
    if options["dry_run"]:
        card = pending.card(remote=Card())
        return replace(plan, files=_listed(pending.files(card)))

    with open_repository(repo) as repository:
        result, card = _publish(
            repository, pending, plan, options["message"] or f"Publish {ref.name}"
        )

    if options["public"] and card.license is None:
        log.warning(
            "The card of this public model names no licence; set one with %s", as_option("license")
        )
    if catalog_file:
        weights = f"hf-hub:{repo}@{result.commit}"
        config = published_config(evidence)
        results = evidence.measurements
        entry = describe_model(name, weights, config, license=card.license, results=results)
        register_entry(catalog_file, entry, repo)
        log.info("Registered %s in %s", name, catalog_file)
    return result


@dataclass(frozen=True)
class _PendingPush:
    """A push before the card on the Hub is known."""

    repo: str
    evidence: Evidence
    uploads: dict[str, Upload]
    local_card: Card
    chosen: Mapping[str, str]

    def card(self, remote: Card) -> Card:
        notes = join_notes(self.local_card, remote)
        card = model_card(self.evidence, Place("hub", self.repo), notes, self.chosen)
        return stamped(card, self.local_card)

    def files(self, card: Card) -> dict[str, Upload]:
        return {CARD: upload_of(card.text().encode()), **self.uploads}


def _publish(
    repository: Repository, pending: _PendingPush, plan: PushResult, message: str
) -> tuple[PushResult, Card]:
    repository.create(private=not plan.public)
    head = repository.revision()
    if head and head.private is False and not plan.public:
        raise InputError(
            f"{plan.repo} is public already; "
            f"add {as_option('public', True)}, or choose another name"
        )

    old_card = repository.download(CARD, head.commit) if head else None
    card = pending.card(read_card(old_card, f"hf-hub:{plan.repo}") if old_card else Card())
    files = pending.files(card)
    if plan.tag:
        # Refuse a tag that names another model before anything is sent.
        tagged = repository.revision(plan.tag)
        if tagged:
            _check_tag(repository, plan.tag, tagged, pending.uploads)

    removed = _obsolete(repository, head, pending) if head else ()
    parent = head.commit if head else None
    commit = repository.commit(files, removed, parent, message)
    different = repository.first_difference(files, commit)
    if different:
        raise TrunkhubError(
            f"{different} in commit {commit[:8]} of {plan.repo} does not have the hash of the file "
            "that was sent; do not use that commit, and repeat the push"
        )

    # The tag and the visibility change only once the commit has been verified.
    if plan.tag:
        repository.tag(plan.tag, commit)
        tagged = repository.revision(plan.tag)
        if tagged and tagged.commit != commit:
            _check_tag(repository, plan.tag, tagged, pending.uploads)
            log.info("The tag %s stays at %s, which holds the same model", plan.tag, tagged.commit)
    if plan.public and head and head.private:
        repository.make_public()
    result = replace(
        plan, files=_listed(files), removed=removed, commit=commit, changed=commit != parent
    )
    return result, card


def _check_names(repo: str, tag: str | None) -> None:
    try:
        validate_repo_id(repo)
        is_valid = repo.count("/") == 1
    except HFValidationError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{repo!r} is not a repository name; write OWNER/NAME with up to 96 letters, digits "
            "and single '-', '_' or '.'"
        )
    if tag is not None and not re.fullmatch(r"(?!main$)(?!.*\.lock$)\w+([.+-]\w+)*", tag, re.ASCII):
        raise InputError(f"{as_option('tag', tag)} cannot name a commit; use a name such as v1.0")


def _check_tag(
    repository: Repository, tag: str, tagged: Revision, uploads: Mapping[str, Upload]
) -> None:
    different = repository.first_difference(uploads, tagged.commit)
    if different:
        raise InputError(
            f"the tag {tag} of {repository.name} exists and differs in {different}; "
            f"tags never move, so choose another {as_option('tag')}"
        )


def _obsolete(repository: Repository, head: Revision, pending: _PendingPush) -> tuple[str, ...]:
    """Return what an earlier push published about other weights."""
    stale = tuple(n for n in head.files if describes_weights(n) and n not in pending.uploads)
    if not stale:
        return ()
    path = repository.download(CONFIG, head.commit)
    if path is None:
        return ()
    try:
        earlier = provenance_of(read_config(path.parent), repository.name)
    except InputError:  # then nothing shows whose files they are
        return ()
    return stale if earlier and earlier.weights_hash != pending.evidence.weights_hash else ()


def _listed(files: Mapping[str, Upload]) -> dict[str, dict[str, int | str]]:
    return {name: {"size": file.size, "sha256": file.sha256} for name, file in files.items()}
