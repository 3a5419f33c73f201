"""Draw built-in training text from WordNet: its example sentences, and its definitions labelled by category."""

import random
import re
from collections import defaultdict

from vlgbert.grounding.wordnet import load_wordnet

CLASSES = ("animal", "plant", "food", "artifact", "person", "body")
_WORD_COUNTS = range(5, 25)


def _as_sentence(text: str) -> str:
    """Return the text with a capital letter, and with a full stop unless it ends in punctuation."""
    return text[0].upper() + text[1:] + "." * text[-1].isalnum()


def varied_sentences(count: int, seed: int) -> list[str]:
    """Return a mix of long examples, questions, short examples and long definitions, to train a general parser on."""
    glosses = "".join(load_wordnet().raw(f"data.{part}") for part in ("noun", "verb", "adj", "adv"))
    examples = sorted({text.strip() for text in re.findall(r'"([^"\n]+)"', glosses) if len(text.split()) > 2})
    long_definitions = re.findall(r'^\d{8} \d\d n \w\w (\S+) .*? \| ([^;"\n]{90,})', glosses, flags=re.MULTILINE)
    shares = (
        (0.5, [text for text in examples if len(text.split()) >= 10]),
        (0.05, [text for text in examples if text.endswith("?")]),
        (0.25, [text for text in examples if len(text.split()) < 10]),
        (0.2, [f"{name.replace('_', ' ')} is {text.strip()}" for name, text in long_definitions]),
    )
    generator = random.Random(seed)
    chosen = [
        text for share, texts in shares for text in generator.sample(texts, min(len(texts), round(share * count)))
    ]
    # People also write without capitals and full stops.
    return [_as_sentence(text) if generator.random() < 0.8 else text for text in generator.sample(chosen, len(chosen))]


def definitions(per_class: int, seed: int) -> list[tuple[str, str]]:
    """Return `per_class` distinct definitions of nouns for each of `CLASSES`, as shuffled (definition, class) pairs."""
    wordnet = load_wordnet()
    class_of = {line.split()[0]: line.split()[1].removeprefix("noun.") for line in wordnet.raw("lexnames").splitlines()}
    # Read the file directly, because building 82,000 synsets for their glosses would take ten seconds.
    rows = re.findall(r'^\d{8} (\d\d) n .*? \| ([^;"\n]+)', wordnet.raw("data.noun"), flags=re.MULTILINE)
    by_class = defaultdict(list)
    for text, number in {text.strip(): number for number, text in rows}.items():
        if len(text.split()) in _WORD_COUNTS:
            by_class[class_of[number]].append(text)
    generator = random.Random(seed)
    pairs = [(text, name) for name in CLASSES for text in generator.sample(by_class[name], per_class)]
    generator.shuffle(pairs)
    return pairs
