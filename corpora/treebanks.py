"""Read and write CoNLL-U, and tell annotation schemes apart."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TypedDict

from vlgbert.corpora.files import read_lines
from vlgbert.errors import VLGBertError
from vlgbert.trees_vlgbert import find_cycle

SUFFIXES = (".conllu", ".conll")
_SHARED = "acl advcl advmod amod appos aux case cc ccomp compound conj csubj dep det expl mark nmod nsubj nummod"
_SHARED_RELATIONS = {*_SHARED.split(), "parataxis", "punct", "root", "xcomp"}
_UD_ONLY = "clf cop discourse dislocated fixed flat goeswith iobj list obj obl orphan reparandum vocative"
_UD_RELATIONS = {*_UD_ONLY.split(), *_SHARED_RELATIONS}
# What spaCy's English pipelines use and Universal Dependencies never did.
_CLEARNLP_RELATIONS = {"prep", "pobj", "pcomp", "attr", "acomp", "npadvmod", "relcl", "oprd", "dative", "prt", "poss"}
_SCHEME_COMMENT = re.compile(r"#\s*scheme\s*=\s*(\S+)")


class Sentence(TypedDict):
    """Heads count words from 1; the root's head is 0."""

    words: list[str]
    heads: list[int]
    relations: list[str]


@dataclass
class Block:
    """One sentence as it stands in a file: comments, and rows of ten columns with their line numbers."""

    comments: list[str] = field(default_factory=list)
    rows: list[tuple[int, list[str]]] = field(default_factory=list)

    @property
    def word_rows(self) -> list[tuple[int, list[str]]]:
        """Without ranges (3-4) and empty nodes (8.1)."""
        return [(number, row) for number, row in self.rows if row[0].isdecimal()]

    @property
    def words(self) -> list[str]:
        return [row[1] for _, row in self.word_rows]


def read_blocks(path: str | Path, lines: Iterable[str] | None = None) -> Iterator[Block]:
    block = Block()
    word_count = 0
    for number, line in enumerate(chain(read_lines(path) if lines is None else lines, [""]), start=1):
        if not line.strip():
            if word_count:
                yield block
                block, word_count = Block(), 0
        elif line.lstrip().startswith("#"):
            block.comments.append(line.strip())
        else:
            row = [cell.strip(" ") or "_" for cell in line.rstrip("\n").split("\t")]
            if len(row) < 8 or set(row[10:]) - {"_"} or not re.fullmatch(r"[0-9]{1,9}([-.][0-9]{1,9})?", row[0]):
                raise VLGBertError(
                    f"{path}, line {number}: a CoNLL-U row is an id and nine more columns, split by tabs."
                )
            word_count += row[0].isdecimal()
            if row[0].isdecimal() and int(row[0]) != word_count:
                raise VLGBertError(
                    f"{path}, line {number}: expected word {word_count}, not {row[0]}. "
                    "Is a row or a blank line missing?"
                )
            block.rows.append((number, [*row, "_", "_"][:10]))


def read_tree(block: Block, path: str | Path) -> Sentence:
    rows = block.word_rows
    for number, row in rows:
        if not re.fullmatch(r"[0-9]{1,9}", row[6]) or int(row[6]) > len(rows):
            raise VLGBertError(f"{path}, line {number}: head {row[6]!r} is not a number from 0 to {len(rows)}.")
    heads = [int(row[6]) for _, row in rows]
    if cycle := find_cycle(heads):
        raise VLGBertError(f"{path}, line {rows[min(cycle) - 1][0]}: words {sorted(cycle)} form a cycle. Fix a head.")
    roots = [number for (number, _), head in zip(rows, heads, strict=True) if not head]
    if len(roots) > 1:
        raise VLGBertError(f"{path}, line {roots[1]}: a second root. Attach it, or split the sentence.")
    relations = ["root" if not int(row[6]) else "dep" if row[7] == "_" else row[7] for _, row in rows]
    return Sentence(words=block.words, heads=heads, relations=relations)


def infer_scheme(relations: Iterable[str], source: str) -> str:
    """`"ud"`, `"clearnlp"` (spaCy's English trees) or `"other"`."""
    names = {relation.split(":")[0].lower() for relation in relations}
    clearnlp, ud = names & _CLEARNLP_RELATIONS, names & {"obj", "obl", "flat", "fixed"}
    if clearnlp and ud:
        raise VLGBertError(
            f"{source} mixes annotation schemes: {min(ud)!r} is Universal Dependencies, {min(clearnlp)!r} is spaCy's. "
            "Keep one of them."
        )
    return "clearnlp" if clearnlp else "ud" if names <= _UD_RELATIONS else "other"


def treebank_scheme(path: Path) -> str:
    """Check every tree of a file, and return its scheme: as a `# scheme =` comment declares, else as inferred."""
    relations: set[str] = set()
    declared: set[str] = set()
    for block in read_blocks(path):
        relations.update(read_tree(block, path)["relations"])
        declared.update(match.group(1) for match in map(_SCHEME_COMMENT.match, block.comments) if match)
    if not relations:
        raise VLGBertError(f"{path} holds no sentences.")
    inferred = infer_scheme(relations, str(path))
    return one_scheme({f"a part of {path} ({scheme})": scheme for scheme in declared}) if declared else inferred


def one_scheme(scheme_by_source: dict[str, str]) -> str:
    (first, scheme), *others = scheme_by_source.items()
    for other, other_scheme in others:
        if other_scheme != scheme:
            raise VLGBertError(
                f"Annotation schemes cannot be mixed: {first} has {scheme!r} trees, and {other} has {other_scheme!r}. "
                "Use sources of one scheme."
            )
    return scheme


def read_treebank(path: str | Path) -> Iterator[Sentence]:
    return (read_tree(block, path) for block in read_blocks(path))


def block_from_text(text: str, spans: Sequence[tuple[int, int]], sentence_id: int) -> Block:
    """A block without a tree for the words at `spans` of `text`, composed (NFC) as the format requires."""
    rows = []
    for index, (start, end) in enumerate(spans, start=1):
        word, following = unicodedata.normalize("NFC", text[start:end]), text[end : end + 1]
        gap = text[end : spans[index][0]] if index < len(spans) else following or " "
        is_joined = not any(map(str.isspace, gap)) and not unicodedata.combining(
            text[end + len(gap) : end + len(gap) + 1] or " "
        )
        rows.append((0, [str(index), word, *"_" * 7, "SpaceAfter=No" if is_joined else "_"]))
    return with_metadata(Block([], rows), sentence_id)


def with_metadata(block: Block, sentence_id: int) -> Block:
    """With the two comments that CoNLL-U requires, where a file left them out."""
    shown, covered = "", 0
    for _, row in block.rows:
        first, _, last = row[0].partition("-")
        if first.isdecimal() and int(first) > covered:
            shown, covered = shown + row[1] + " " * ("SpaceAfter=No" not in row[9].split("|")), int(last or first)
    for name, value in (("sent_id", sentence_id), ("text", shown.rstrip())):
        if not any(re.match(rf"#\s*{name}\s*=", comment) for comment in block.comments):
            block.comments.append(f"# {name} = {value}")
    return block


def format_block(block: Block, heads: Sequence[int], relations: Sequence[str], scheme: str | None) -> str:
    """`block` with this tree in place of its own. Enhanced arcs and empty nodes described the old tree, and go."""
    lines = [comment for comment in block.comments if not _SCHEME_COMMENT.match(comment)]
    lines += [f"# scheme = {scheme}"] if scheme else []
    for _, row in block.rows:
        if row[0].isdecimal():
            lines.append("\t".join([*row[:6], str(heads[int(row[0]) - 1]), relations[int(row[0]) - 1], "_", row[9]]))
        elif "-" in row[0]:
            lines.append("\t".join(row))
    return "\n".join(lines) + "\n\n"
