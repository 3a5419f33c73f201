"""Plain names for the dependency relations of Universal Dependencies and of spaCy."""

_RELATIONS_BY_NAME = {
    "subject": "nsubj nsubjpass csubj csubjpass",
    "object": "obj dobj pobj",
    "indirect object": "iobj dative",
    "complement": "acomp attr oprd xcomp ccomp pcomp",
    "adjective": "amod",
    "adverb": "advmod npadvmod",
    "modifier": "nmod nounmod quantmod",
    "circumstance": "obl",
    "describing clause": "acl relcl",
    "subordinate clause": "advcl",
    "added clause": "parataxis",
    "preposition": "case prep agent",
    "determiner": "det predet clf",
    "number": "nummod",
    "possessor": "poss nmod:poss",
    "negation": "neg",
    "helping verb": "aux auxpass",
    "linking verb": "cop",
    "particle": "prt compound:prt",
    "conjunction": "cc preconj mark",
    "coordinate": "conj",
    "other name": "appos",
    "compound part": "compound flat fixed goeswith",
    "list item": "list",
    "placeholder": "expl",
    "interjection": "intj discourse",
    "addressee": "vocative",
    "punctuation": "punct",
    "main word": "root",
    "dependent": "dep meta orphan dislocated reparandum",
}
_NAMES = {relation: name for name, relations in _RELATIONS_BY_NAME.items() for relation in relations.split()}


def plain_name(relation: str) -> str:
    """Return a relation's plain name, which a subtype such as `obl:tmod` shares. An unknown one keeps its own."""
    return _NAMES.get(relation.lower()) or _NAMES.get(relation.lower().partition(":")[0], relation)
