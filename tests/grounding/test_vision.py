import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import ImageNetInfo
from transformers import AutoImageProcessor, ViTForImageClassification

import vlgbert
from vlgbert.grounding.ground import vision_source
from vlgbert.grounding.imagenet_classes import identify_classes
from vlgbert.grounding.sources import ClassVectors
from vlgbert.grounding.vision import hub_name

GOLDFISH, AXOLOTL, BANANA = "n01443537", "n01632777", "n07753592"


def test_a_class_is_its_centred_classifier_row(vit):
    rows = ViTForImageClassification.from_pretrained(vit).classifier.weight.detach().numpy()
    centred = rows[1] - rows.mean(axis=0)
    classes = ClassVectors.of(vision_source(vit))
    assert classes.vectors[classes.imagenet_ids.index(GOLDFISH)] == pytest.approx(
        centred / np.linalg.norm(centred), abs=1e-5
    )


def test_the_class_order_is_read_from_the_labels(capsys):
    ids, labels = ImageNetInfo().label_names(), ImageNetInfo().label_descriptions()
    assert identify_classes(["background", *labels], "m") == [None, *ids]
    assert identify_classes([label.split(",")[0].replace(" ", "_") for label in labels], "m") == ids
    backwards = identify_classes(labels[::-1], "m")
    assert all(identified in (None, expected) for identified, expected in zip(backwards, ids[::-1], strict=True))
    assert 0 < backwards.count(None) < 10 and "'crane'" in capsys.readouterr().err
    with pytest.raises(vlgbert.VLGBertError, match="Cannot check the class order"):
        identify_classes([f"LABEL_{index}" for index in range(1000)], "m")


@pytest.mark.parametrize("count", [1000, 21843])
def test_timm_models_of_either_size(tmp_path, count):
    timm.models._hub.save_for_hf(timm.create_model("test_resnet", num_classes=count), tmp_path, safe_serialization=True)
    classes = ClassVectors.of(vision_source(str(tmp_path)))
    # The 21,843 include people and abstractions, which are left out.
    assert classes.vectors.shape == (min(count, 18377), 96) and AXOLOTL in classes.imagenet_ids
    assert hub_name("resnet50.a1_in1k") == "timm/resnet50.a1_in1k"


def test_a_model_without_the_head_is_refused(vit, bert, tmp_path):
    ViTForImageClassification.from_pretrained(vit).vit.save_pretrained(tmp_path)
    for name in (bert, str(tmp_path)):
        with pytest.raises(vlgbert.VLGBertError, match="has no ImageNet head"):
            ClassVectors.of(vision_source(name))


def test_a_table_from_images_of_a_few_classes(vit, bert, tmp_path, capsys):
    images = tmp_path / "images"
    (images / "goldfish").mkdir(parents=True)
    (images / "train" / AXOLOTL).mkdir(parents=True)
    Image.new("L", (40, 30), 200).save(images / "goldfish/grey.png")
    Image.new("I;16", (40, 30), 100 * 256).save(images / "goldfish/deep.png")
    Image.new("CMYK", (9, 9), (0, 255, 255, 0)).save(images / "train" / AXOLOTL / "red.tiff")
    Image.new("RGB", (9, 9), (0, 0, 255)).save(images / f"{BANANA}_1.JPEG", "PNG")
    (images / "goldfish/broken.jpg").write_text("not a picture")
    shutil.copy(images / "goldfish/grey.png", images / "stray.png")

    classes = ClassVectors.of(vision_source(vit, images, batch_size=3))
    stderr = capsys.readouterr().err
    assert "broken.jpg" in stderr and "stray.png" in stderr and "3 of the model's 1,000 classes" in stderr
    pictures = [Image.new("RGB", (9, 9), colour) for colour in ((200,) * 3, (100,) * 3, (255, 0, 0), (0, 0, 255))]
    with torch.no_grad():
        inputs = AutoImageProcessor.from_pretrained(vit)(pictures, return_tensors="pt")
        features = ViTForImageClassification.from_pretrained(vit).vit(**inputs).last_hidden_state[:, 0]
    means = torch.stack([features[:2].mean(dim=0), features[2], features[3]])
    assert classes.imagenet_ids == [GOLDFISH, AXOLOTL, BANANA]
    assert classes.vectors == pytest.approx(torch.nn.functional.normalize(means - means.mean(dim=0)).numpy(), abs=1e-4)

    table = vlgbert.ground(
        tmp_path / "table", vision_model=vit, tokenizer_name=bert, text_model=bert, images=images, max_words=50
    )
    assert "goldfish" in table and "truck" not in table and table.settings["classes"] == 3
