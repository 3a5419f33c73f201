"""Read and write CoNLL-U, and tell annotation schemes apart."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from vlgbert.corpora.files import read_lines
from vlgbert.errors import VLGBertError
from vlgbert.parsing_vlgbert import MultiwordToken, ParsedSentence
from vlgbert.trees_vlgbert import find_cycle

SUFFIXES = (".conllu", ".conll")
_SHARED = "acl advcl advmod amod appos aux case cc ccomp compound conj csubj dep det expl mark nmod nsubj nummod"
_SHARED_RELATIONS = {*_SHARED.split(), "parataxis", "punct", "root", "xcomp"}
_UD_ONLY = "clf cop discourse dislocated fixed flat goeswith iobj list obj obl orphan reparandum vocative"
UD_RELATIONS = {*_UD_ONLY.split(), *_SHARED_RELATIONS}
# What spaCy's English pipelines use and Universal Dependencies never did.
_CLEARNLP_RELATIONS = {"prep", "pobj", "pcomp", "attr", "acomp", "npadvmod", "relcl", "oprd", "dative", "prt", "poss"}
_COLUMNS = {"lemmas": 2, "upos": 3, "xpos": 4, "feats": 5}
_SCHEME_COMMENT = re.compile(r"#\s*scheme\s*=\s*(\S+)")
_ID_COMMENT = re.compile(r"\s*#\s*sent_id\s*=\s*(\S*)")


class Sentence(TypedDict):
    """A sentence with its dependency tree.

    Heads count words from 1, and the root's head is 0. Each item of `multiwords` is a token followed by its words.
    """

    words: list[str]
    heads: list[int]
    relations: list[str]
    lemmas: NotRequired[list[str] | None]
    upos: NotRequired[list[str] | None]
    xpos: NotRequired[list[str] | None]
    feats: NotRequired[list[str] | None]
    multiwords: NotRequired[list[list[str]] | None]


def column(sentence: Mapping[str, object], name: str) -> list[str]:
    """Return one of a sentence's optional fields, or an empty list if the sentence lacks it."""
    return cast(list[str], sentence.get(name) or [])


@dataclass
class Block:
    """One sentence as it stands in a file: comments, and rows of ten columns with their line numbers."""

    comments: list[str] = field(default_factory=list)
    rows: list[tuple[int, list[str]]] = field(default_factory=list)

    @property
    def word_rows(self) -> list[tuple[int, list[str]]]:
        """The rows of words, without multiword ranges (3-4) and empty nodes (8.1)."""
        return [(number, row) for number, row in self.rows if row[0].isdecimal()]

    @property
    def words(self) -> list[str]:
        return [row[1] for _, row in self.word_rows]

    @property
    def multiword_tokens(self) -> list[MultiwordToken]:
        ranges = ((row[1], row[0].split("-")) for _, row in self.rows if "-" in row[0])
        return [MultiwordToken(text=text, first=int(first), last=int(last)) for text, (first, last) in ranges]

    @property
    def given_fields(self) -> dict[str, list[str]]:
        """The lemma and tag columns that the file fills. Blank features count as filled if UPOS is."""
        fields = {name: [row[place] for _, row in self.word_rows] for name, place in _COLUMNS.items()}
        filled = {name for name, values in fields.items() if set(values) != {"_"}}
        return {
            name: values for name, values in fields.items() if name in filled or name == "feats" and "upos" in filled
        }

    def spelt(self, start: int = 0) -> tuple[str, list[tuple[int, int]]]:
        """Return the sentence's text with any trailing space, and the span of each word's token, offset by `start`."""
        text, spans, words = "", list[tuple[int, int]](), len(self.word_rows)
        for _, row in self.rows:
            first, _, last = row[0].partition("-")
            if first.isdecimal() and int(first) > len(spans):
                span = start + len(text), start + len(text) + len(row[1])
                spans += [span] * (min(int(last or first), words) - len(spans))
                text += row[1] + " " * ("SpaceAfter=No" not in row[9].split("|"))
        return text, spans


def read_blocks(path: str | Path, lines: Iterable[str] | None = None) -> Iterator[Block]:
    """Yield the sentences of a CoNLL-U file, or of its `lines` if it is open already."""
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
    """Return a block's sentence, after checking that its heads form one tree."""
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
    words, others = block.words, block.given_fields
    for token in (tokens := block.multiword_tokens):
        if not 1 <= token["first"] < token["last"] <= len(words):
            raise VLGBertError(f"{path}, line {rows[0][0]}: the range of {token['text']!r} is not within its sentence.")
    multiwords = [[token["text"], *words[token["first"] - 1 : token["last"]]] for token in tokens]
    optional = {**others, **({"multiwords": multiwords} if multiwords else {})}
    return cast(Sentence, {"words": words, "heads": heads, "relations": relations, **optional})


def infer_scheme(relations: Iterable[str], source: str) -> str:
    """Return the scheme that the relations belong to: `"ud"`, `"clearnlp"` (spaCy's English trees) or `"other"`."""
    names = {relation.split(":")[0].lower() for relation in relations}
    clearnlp, ud = names & _CLEARNLP_RELATIONS, names & {"obj", "obl", "flat", "fixed"}
    if clearnlp and ud:
        raise VLGBertError(
            f"{source} mixes annotation schemes: {min(ud)!r} is Universal Dependencies, {min(clearnlp)!r} is spaCy's. "
            "Keep one of them."
        )
    return "clearnlp" if clearnlp else "ud" if names <= UD_RELATIONS else "other"


def treebank_scheme(path: Path) -> str:
    """Check every tree of a file, and return the scheme that its `# scheme =` comments or its relations show."""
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
    """Return the annotation scheme that all sources share, and refuse a mix of schemes."""
    (first, scheme), *others = scheme_by_source.items()
    for other, other_scheme in others:
        if other_scheme != scheme:
            raise VLGBertError(
                f"Annotation schemes cannot be mixed: {first} has {scheme!r} trees, and {other} has {other_scheme!r}. "
                "Use sources of one scheme."
            )
    return scheme


def read_treebank(path: str | Path) -> Iterator[Sentence]:
    """Yield the checked sentences of a CoNLL-U file."""
    return (read_tree(block, path) for block in read_blocks(path))


def block_from_text(text: str, sentence: ParsedSentence, ids: Iterator[str]) -> Block:
    """Return a block without a tree for one sentence of `text`, in the NFC form that CoNLL-U requires."""
    spans, rows, covered = sentence["offsets"] or [], [], 0
    ranges = {token["first"]: token for token in sentence.get("multiword_tokens", ())}

    def row(number: str, form: str, last: int) -> tuple[int, list[str]]:
        """Return one row. `last` is the number of its token's last word, or 0 for a word inside a range."""
        end = spans[last - 1][1]
        gap = text[end : spans[last][0]] if last < len(spans) else text[end : end + 1] or " "
        is_spaced = any(map(str.isspace, gap)) or unicodedata.combining(
            text[end + len(gap) : end + len(gap) + 1] or " "
        )
        misc = "SpaceAfter=No" if last and not is_spaced else "_"
        return 0, [number, unicodedata.normalize("NFC", form), *"_" * 7, misc]

    for number, word in enumerate(sentence["words"], start=1):
        if token := ranges.get(number):
            covered = token["last"]
            rows.append(row(f"{number}-{covered}", token["text"], covered))
        rows.append(row(str(number), word, number if number > covered else 0))
    return with_metadata(Block([], rows), ids)


def unused_sentence_ids(treebank: str | Path | None = None) -> Iterator[str]:
    """Yield 1, 2, ..., without the ids that the sentences of `treebank` have already."""
    if treebank and not Path(treebank).is_file():  # A stream cannot be searched ahead.
        yield from (f"unnamed-{number}" for number in count(1))
    taken = {match.group(1) for match in map(_ID_COMMENT.match, read_lines(treebank) if treebank else ()) if match}
    yield from (name for name in map(str, count(1)) if name not in taken)


def with_metadata(block: Block, ids: Iterator[str]) -> Block:
    """Add the `sent_id` and `text` comments that CoNLL-U requires to a block that lacks them, and return it."""
    if not any(map(_ID_COMMENT.match, block.comments)):
        block.comments.append(f"# sent_id = {next(ids)}")
    if not any(re.match(r"#\s*text\s*=", comment) for comment in block.comments):
        block.comments.append(f"# text = {block.spelt()[0].rstrip()}")
    return block


def format_block(block: Block, parsed: ParsedSentence, scheme: str | None) -> str:
    """Return a block as CoNLL-U, with the `parsed` tree in place of its own and its blank columns filled.

    Enhanced dependencies and empty nodes described the old tree, so they are dropped.
    """
    fields = {**{name: column(parsed, name) for name in _COLUMNS}, **block.given_fields}
    lines = [comment for comment in block.comments if not _SCHEME_COMMENT.match(comment)]
    lines += [f"# scheme = {scheme}"] if scheme else []
    for _, row in block.rows:
        if row[0].isdecimal():
            at = int(row[0]) - 1
            tags = [unicodedata.normalize("NFC", values[at]) if values else "_" for values in fields.values()]
            lines.append("\t".join([*row[:2], *tags, str(parsed["heads"][at]), parsed["relations"][at], "_", row[9]]))
        elif "-" in row[0]:
            lines.append("\t".join(row))
    return "\n".join(lines) + "\n\n"
