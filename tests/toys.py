"""Tiny vocabularies, trees and labelled rows, and the way that tests start a command."""

import csv
import itertools
import os
import random
import string
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("VLGBERT_DATA", ROOT.parent / "shared" / "data"))
NOUNS = {"animal": ["dog", "cat", "bird"], "food": ["banana", "apple", "lemon"], "tool": ["hammer", "truck", "guitar"]}
ADJECTIVES, VERBS = ["old", "red", "big"], ["sleeps", "falls", "waits"]
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *CHARACTERS,
    *string.punctuation,
    *(f"##{character}" for character in CHARACTERS),
    *(noun for nouns in NOUNS.values() for noun in nouns),
    *ADJECTIVES,
    *VERBS,
    *("the", "do", "don", "can", "not", "cannot", "dogs", "mice", "’"),
]
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def sentence(generator, noun=None):
    """the ADJECTIVE* NOUN VERB . Its length varies, and "shiny" takes several pieces."""
    adjectives = generator.choices([*ADJECTIVES, "shiny"], k=generator.randrange(5))
    noun = noun or generator.choice(sum(NOUNS.values(), []))
    at = len(adjectives) + 2
    return {
        "words": ["the", *adjectives, noun, generator.choice(VERBS), "."],
        "heads": [*[at] * (at - 1), at + 1, 0, at + 1],
        "relations": ["det", *["amod"] * len(adjectives), "nsubj", "root", "punct"],
    }


def sentences(count, seed=0):
    generator = random.Random(seed)
    return [sentence(generator) for _ in range(count)]


def conllu(trees):
    return "".join(
        "".join(
            f"{number}\t{word}\t_\t_\t_\t_\t{head}\t{relation}\t_\t_\n"
            for number, (word, head, relation) in enumerate(zip(*tree.values(), strict=True), start=1)
        )
        + "\n"
        for tree in trees
    )


def labelled_rows(count, seed=0):
    """The noun alone decides the label."""
    generator = random.Random(seed)
    labels = [list(NOUNS)[index % 3] for index in range(count)]
    return [(" ".join(sentence(generator, generator.choice(NOUNS[label]))["words"]), label) for label in labels]


def unseen_rows(count, seed=0):
    """As `labelled_rows`, but with one adjective more than those can have. No text recurs, under any seed to 9."""
    parts = list(itertools.product(*[ADJECTIVES] * 5, range(3), VERBS))
    random.Random(0).shuffle(parts)
    labels = itertools.cycle(NOUNS)
    return [
        (f"the {' '.join(adjectives)} {NOUNS[label][noun]} {verb} .", label)
        for (*adjectives, noun, verb), label in zip(parts[200 * seed :][:count], labels, strict=False)
    ]


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def as_flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", str(value))]


def run(*arguments, check=True, cwd=None, stdin=None, **environment):
    """Run Python in a process of its own."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


def free_port():
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_ranks(script, *arguments):
    """Python's arguments and the environment, for the accelerate config that the project ships."""
    launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "configs" / "cpu-ranks.yaml"]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    options = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": loopback}
    return [*launch, "--main_process_port", free_port(), ROOT / script, *arguments], {**options, "OMP_NUM_THREADS": "1"}


def run_on_two_ranks(script, *arguments):
    command, environment = on_two_ranks(script, *arguments)
    return run(*command, **environment)


COLOURS = {"dog": (250, 0, 0), "banana": (0, 250, 0), "truck": (0, 0, 250), "guitar": (250, 250, 0)}


def picture_folder(folder, count, seed=0):
    """A picture's colour says which noun its two captions have."""
    from PIL import Image

    generator, rows = random.Random(seed), []
    folder.mkdir(parents=True)
    for index in range(count):
        noun = list(COLOURS)[index % len(COLOURS)]
        colour = tuple(abs(level - generator.randrange(20)) for level in COLOURS[noun])
        Image.new("RGB", (32, 32), colour).save(folder / f"{noun}-{index}.png")
        rows += [(f"{noun}-{index}.png", f"{generator.choice(ADJECTIVES)} {noun}") for _ in range(2)]
    write_csv(folder / "metadata.csv", rows, ("file_name", "text"))
    return folder


def write_video(path, colours, seconds_each=1.5, rate=4):
    import av
    from PIL import Image

    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate, width=48, height=32)
        for colour in colours:
            for _ in range(round(seconds_each * rate)):
                file.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (48, 32), colour))))
        file.mux(stream.encode())
    return path
