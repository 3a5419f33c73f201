import io
import json
import shutil

import datasets
import numpy as np
import pytest
import torch
import toys
from PIL import Image

import vlgbert
from vlgbert.corpora import pictures
from vlgbert.corpora.pictures import Picture
from vlgbert.multimodal.features import FeatureStore
from vlgbert.multimodal.pair_reader import PairReader
from vlgbert.multimodal.subtitles import read_cues
from vlgbert.multimodal.videos import Video
from vlgbert.pretraining.paired.pairs import Pairs

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
CAPTIONS = {RED: ["A red, red rose.", "Café"], BLUE: ["The sea"]}


def as_bytes(picture, kind="PNG", **options):
    picture.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def collected(source, vision_model=None, split="train"):
    return Pairs.collect(FeatureStore(vision_model, torch.device("cpu")).with_features(PairReader(split).read(source)))


def saved(folder, kind):
    (folder / "train2017").mkdir()
    names = {colour: f"{index}.png" for index, colour in enumerate(CAPTIONS)}
    for colour, name in names.items():
        Image.new("RGB", (4, 4), colour).save(folder / "train2017" / name)
    flat = [(f"train2017/{names[colour]}", text) for colour, texts in CAPTIONS.items() for text in texts]
    if kind in ("metadata.csv", "captions.txt"):
        toys.write_csv(folder / kind, flat, ("file_name", "caption"))
    elif kind == "lists.csv":
        toys.write_csv(
            folder / kind, [(f"train2017\\{names[c]}", own) for c, own in CAPTIONS.items()], ("Image", "Notes")
        )
    elif kind == "metadata.jsonl":
        rows = [{"file_name": f"train2017/{names[colour]}", "text": texts} for colour, texts in CAPTIONS.items()]
        (folder / kind).write_text("\n".join(map(json.dumps, rows)))
    elif kind.endswith(".json"):
        (folder / "annotations").mkdir()
        images = [{"id": name, "file_name": name} for name in names.values()]
        notes = [{"image_id": names[colour], "caption": text} for colour, own in CAPTIONS.items() for text in own]
        (folder / kind).write_text(json.dumps({"info": {}, "images": images, "annotations": notes}))
    else:
        columns = {"image": [Image.new("RGB", (4, 4), colour) for colour in CAPTIONS], "captions": [*CAPTIONS.values()]}
        datasets.Dataset.from_dict(columns).to_parquet(folder / kind)
    return folder if kind.startswith("metadata") else folder / kind


KINDS = [
    "metadata.csv",
    "metadata.jsonl",
    "captions.txt",
    "lists.csv",
    "annotations/captions_train2017.json",
    "a.parquet",
]


@pytest.mark.parametrize("kind", KINDS)
def test_every_layout_gives_the_same_pairs(tmp_path, kind):
    source = saved(tmp_path, kind)
    found = [(pair.media.open().getpixel((0, 0)), text) for pair in PairReader().read(source) for text in pair.texts]
    assert found == [(colour, text) for colour, texts in CAPTIONS.items() for text in texts]
    followers = [(own.text, own.visual_input, own.next_text) for own in collected(source).captions]
    assert followers == [("A red, red rose.", 0, "Café"), ("Café", 0, "A red, red rose."), ("The sea", 1, None)]


def test_a_hub_dataset_gives_its_split_and_survives_a_broken_picture(monkeypatch, capsys):
    def split(*texts):
        images = [
            {"bytes": b"no" if text == "broken" else as_bytes(Image.new("RGB", (len(text), 4)))} for text in texts
        ]
        return datasets.Dataset.from_dict({"jpg": images, "txt": texts}).cast_column("jpg", datasets.Image())

    splits = {"train": split("a", "broken", "bb"), "validation": split("ccc")}
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: splits)
    pairs = collected("owner/photos")
    assert [own.text for own in pairs.captions] == ["a", "bb"] and pairs.skipped == 1
    assert "not readable images: owner/photos (train), line 2" in capsys.readouterr().err
    assert [own.text for own in collected("owner/photos", split="dev").captions] == ["ccc"]


def test_a_folder_of_splits_is_not_trained_on_whole(tmp_path):
    toys.picture_folder(tmp_path / "train", 3), toys.picture_folder(tmp_path / "test", 2)
    assert len(collected(tmp_path).visual_inputs) == 3
    with pytest.raises(vlgbert.VLGBertError, match="no dev split"):
        collected(tmp_path, split="dev")


@pytest.mark.parametrize(
    ("picture", "kind", "seen"),
    [
        (Image.new("L", (2, 2), 77), "PNG", (77, 77, 77)),
        (Image.new("I;16", (2, 2), 77 * 256), "PNG", (77, 77, 77)),
        (Image.new("I;16", (2, 2), 77 * 257), "PPM", (77, 77, 77)),
        (Image.new("I", (2, 2), 77 * 257), "TIFF", (77, 77, 77)),
        (Image.new("F", (2, 2), 77 / 255), "TIFF", (77, 77, 77)),
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF", RED),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (2, 2), (0, 51)), "PNG", (204, 204, 204)),
    ],
)
def test_pictures_of_any_mode(picture, kind, seen):
    assert Picture("", as_bytes(picture, kind)).open().getpixel((0, 0)) == seen


@pytest.mark.parametrize(
    "levels",
    [
        np.int32([0, 2**29, 2**30]),
        np.int32([-1000, 1000, 3095]),
        np.uint16([0, 2048, 4095]),
        np.float32([-0.5, 0, 0.5]),
        np.float32([np.nan, 150, 300]),
    ],
)
def test_deep_pictures_keep_their_contrast(levels):
    dark, grey, light = np.array(Picture("", as_bytes(Image.fromarray(levels[None]), "TIFF")).open())[0, :, 0]
    assert dark == 0 and 100 < grey < 155 and light > 200


def test_a_video_s_title_need_not_be_utf_8(tmp_path):
    av = pytest.importorskip("av")
    with av.open(str(path := tmp_path / "a.avi"), "w") as file:
        file.metadata["title"] = "CafXX"
        stream = file.add_stream("mpeg4", 4, width=48, height=32)
        for frame in (av.VideoFrame.from_image(Image.new("RGB", (48, 32), RED)), None):
            file.mux(stream.encode(frame))
    path.write_bytes(path.read_bytes().replace(b"CafXX", "Cafés".encode("latin-1")))
    assert next(Video("a", path).frames()).size == (48, 32)


def test_a_picture_is_turned_as_its_camera_says():
    picture, exif = Image.new("RGB", (2, 1), BLUE), Image.Exif()
    picture.putpixel((0, 0), RED)
    exif[0x0112] = 6
    assert np.array(Picture("", as_bytes(picture, exif=exif)).open()).tolist() == [[list(RED)], [list(BLUE)]]


def test_bad_files_are_named_and_counted(tmp_path, capsys, monkeypatch):
    folder = toys.picture_folder(tmp_path / "photos", 6)
    (folder / "dog-0.png").write_bytes((folder / "dog-0.png").read_bytes()[:50])
    (folder / "banana-1.png").unlink()
    Image.new("1", (101, 100)).save(folder / "truck-2.png")
    monkeypatch.setattr(pictures, "MAX_PIXELS", 10_000)
    pairs = collected(folder)
    stderr = capsys.readouterr().err
    assert (len(pairs.visual_inputs), pairs.skipped) == (3, 3)
    for line in ("not readable images: dog-0.png", "are missing: banana-1.png", "10,000 pixels: truck-2.png"):
        assert f"{line}\n" in stderr


def test_features_are_computed_once_and_a_stopped_run_goes_on(tmp_path, vit, monkeypatch):
    folder, seen = toys.picture_folder(tmp_path / "photos", 20), []
    vectors = FeatureStore.vectors
    monkeypatch.setattr(FeatureStore, "vectors", lambda store, given: seen.extend(given) or vectors(store, given))
    next(FeatureStore(vit, torch.device("cpu")).with_features(PairReader().read(folder)))
    assert len(seen) == 8
    before = collected(folder, vit).visual_inputs[3].features()
    assert len(seen) == 20 and before.shape == (1, 24)
    Image.new("RGB", (9, 9), "white").save(folder / "guitar-3.png")
    assert not np.allclose(collected(folder, vit).visual_inputs[3].features(), before) and len(seen) == 21


VTT = """WEBVTT

NOTE not spoken

opening
00:00.000 --> 00:01.400 align:start
<v Cook>Salt &amp; <c>pepper</c>

00:01.400 --> 00:04.400
Salt &amp; pepper
if 1 < 2<00:00:02.000> stir

01:00.000 --> 01:02.000
Goodbye
"""
SRT = """1
00:00:00,000 --> 00:00:01,400
{\\an8}<i>Salt &
pepper</i>

2
00:00:01,400 --> 00:00:04,400
if 1 < 2 stir

3
00:01:00,000 --> 00:01:02,000
Goodbye
"""


@pytest.mark.parametrize(("name", "text", "encoding"), [("a.en.vtt", VTT, "utf-8-sig"), ("a.srt", SRT, "utf-16")])
def test_each_subtitle_gets_the_clips_of_its_time(tmp_path, vit, capsys, name, text, encoding):
    pytest.importorskip("av")
    video = toys.write_video(tmp_path / "a.mp4", [RED, GREEN, BLUE, RED])
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    shutil.copy(video, tmp_path / "silent.mp4")
    (tmp_path / "broken.mkv").write_text("not a video"), (tmp_path / "broken.srt").write_text(SRT)
    assert read_cues(tmp_path / name) == [("Salt & pepper", 0, 1.4), ("if 1 < 2 stir", 1.4, 4.4), ("Goodbye", 60, 62)]
    frames = [int(np.argmax(frame.getpixel((9, 9)))) for frame in Video("", video).frames()]
    assert frames == [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0]

    pairs = collected(tmp_path, vit)
    assert [own.next_text for own in pairs.captions] == ["if 1 < 2 stir", None]
    assert [(scene.start, scene.stop) for scene in pairs.visual_inputs] == [(0, 1), (0, 3)]
    stderr = capsys.readouterr().err
    assert "silent.mp4" in stderr and "readable videos: " in stderr and "1 subtitle(s) that begin after" in stderr


def test_real_videos(public_data, tmp_path, vit):
    pytest.importorskip("av")
    for clip in (public_data / "paired/clips").glob("*.avi"):
        shutil.copy(clip, tmp_path)
        (tmp_path / f"{clip.stem}.srt").write_text(f"1\n00:00:00,000 --> 00:01:00,000\n{clip.stem}\n")
    pairs = collected(tmp_path, vit)
    assert len(pairs.visual_inputs) == 3
    for caption in pairs.captions:
        start, end = map(int, caption.text.split("_")[-2:])  # They are named for their seconds.
        features = pairs.visual_inputs[caption.visual_input].features()
        assert len(np.unique(features, axis=0)) == len(features) == pytest.approx((end - start) / 1.5, abs=1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x,y,text\na,b,c\n", "--image_column"),
        ("a.csv", "file_name,x,y\na,b,c\n", "--caption_column"),
        ("a.json", '{"images": [{"id": 1}], "annotations": [{"image_id": 1}]}', "lacks 'caption'"),
        ("a.json", '{"images": [{"id": 1, "file_name": "x.jpg"}], "annotations": []}', "pictures are not beside it"),
        ("a.png", "", "holds no metadata.csv"),
    ],
)
def test_a_wrong_file_is_reported(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(vlgbert.VLGBertError, match=message):
        collected(tmp_path)
