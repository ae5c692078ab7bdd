"""Other trainers' folders and caption forms mean what they mean there."""

import json
from pathlib import Path

import pytest
from PIL import Image

from longbrush.core.training.captions import as_trained
from longbrush.core.training.importing import from_folder


@pytest.fixture
def read(tmp_path):
    def read(pictures, files=(), chosen=""):
        for name in (*pictures, *files):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        for name in pictures:
            Image.new("RGB", (8, 8)).save(tmp_path / name)
        for name, text in dict(files).items():
            (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        dataset = from_folder(tmp_path / chosen)
        names = [Path(item.path).relative_to(tmp_path).as_posix() for item in dataset.items]
        return dict(zip(names, dataset.items, strict=True)), dataset

    return read


@pytest.mark.parametrize(
    ("kept", "left_out"),
    [
        (["img/10_m1a woman/a.png"], ["model/sample/old.png", "log/plot.png", "cover.png"]),
        (["10_m1a woman/a.png", "b.png"], ["reg/1_woman/c.png", "sample/old.png"]),
        (["data/a.png", "data/models/b.png"], ["output/m1a/samples/old.png", "masks/a.png"]),
        (["train/a.png"], ["test/a.png", "train/_controls/a.depth.png"]),
        (["samples/a.png"], []),
        (["a.png", "DCIM/100_PANA/b.png"], []),
        (["10_m1a woman/a.png"], ["output/old.png"]),
    ],
)
def test_only_the_pictures_to_learn_from_are_used(read, kept, left_out):
    items, dataset = read(kept + left_out)
    assert sorted(items) == sorted(kept)
    assert ["is left out" in fault for fault in dataset.faults] == [True] * len(left_out)


ROWS = [{"file_name": "a.png", "text": "a cat, grey"}, {"file_name": "in/b.png", "text": "a dog"}]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.jsonl": "\n".join(map(json.dumps, ROWS))},
        {"metadata.csv": 'file_name,text\na.png,"a cat, grey"\nin\\b.png,a dog\n'},
        {"metadata.csv": "sep=;\nFile Name;Caption;\nA.PNG;a cat, grey;\n;;\n./in/b.png;a dog;\n"},
        {"captions.json": ROWS},
        {"captions.json": {"a.png": "a cat, grey", "b.png": "a dog"}},
        {"meta_cap.json": {"a": {"caption": "a cat", "tags": "grey"}, "b": {"tags": "a dog"}}},
        {
            "meta_lat.json": {
                r"C:\x\a.png": {"caption": "a cat, grey"},
                "/x/in/b": {"tags": "a dog"},
            }
        },
        {"m.jsonl": {"image_path": "/x/a.png", "caption": "a cat, grey"}, "in/b.txt": "a dog"},
        {"a.json": {"caption": "a cat, grey", "width": 8}, "in/b.json": {"tags": ["a dog"]}},
        {"a.txt": "a cat ||| grey", "in/b.caption": "a dog", "notes.json": {"steps": 3}},
    ],
    ids=range(10),
)
def test_every_form_of_caption_is_used(read, files):
    items, dataset = read(["a.png", "in/b.png"], files)
    assert [item.caption for item in items.values()] == ["a cat, grey", "a dog"]
    assert dataset.faults == ()


def test_a_row_names_one_picture_of_its_name(read):
    table = "file_name,text\na.png,top\nx/a.png,in x\nb.png,either\n"
    items, dataset = read(["a.png", "x/a.png", "x/b.png", "y/b.png"], {"metadata.csv": table})
    assert [item.caption for item in items.values()] == ["top", "in x", "", ""]
    assert dataset.faults[0].endswith("names pictures that are not used: b.png.")


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("metadata.jsonl", '{"file_name": "a.png", "text": "x"}\n{"file', "line 2 is not JSON"),
        ("metadata.jsonl", {"file_name": "a.png", "label": "x"}, "has no captions under"),
        ("metadata.csv", "file_name,text\na.png,a cat, grey", "quote its caption"),
        ("metadata.parquet", "PAR1", "Save its captions as"),
        ("dataset.toml", "[[datasets", "cannot be read as a dataset file"),
        ("dataset.toml", "[[datasets]]\nimage_directory = '/x/gone'", "cannot be found here"),
    ],
)
def test_a_file_that_gives_nothing_is_named(read, name, text, told):
    items, dataset = read(["a.png"], {name: text})
    [fault] = dataset.faults
    assert (items["a.png"].caption, name in fault, told in fault) == ("", True, True)


def test_kohyas_dataset_file_says_what_is_learnt(read):
    config = r"""
        [general]
        caption_extension = ".tags"
        [[datasets]]
        num_repeats = 4
        [[datasets.subsets]]
        image_dir = 'D:\work\mia\close'
        class_tokens = "m1a woman"
        [[datasets.subsets]]
        image_dir = "people"
        is_reg = true
    """
    files = {"dataset.toml": config, "close/a.tags": "m1a, smiling\nm1a, a smile\n"}
    items, dataset = read(["close/a.png", "close/b.png", "people/c.png"], files)
    assert [(it.caption, it.repeats) for it in items.values()] == [
        ("m1a, smiling", 4),
        ("m1a woman", 4),
    ]
    assert (dataset.trigger, dataset.kind) == ("m1a", "woman")
    assert "first line" in dataset.faults[0] and "people is left out" in dataset.faults[1]


def test_a_caption_never_goes_to_a_namesake(read):
    files = {
        "metadata.csv": "file_name,text\ntrain/0.png,own\ntest/0.png,no\ndogs/1.png,no\n",
        "metadata_old.csv": "file_name,text\ntrain/0.png,old\n",
        "train/1.json": {"prompt": "<lora:x:1> (cat:1.2)", "seed": 1},
    }
    items, dataset = read(["train/0.png", "train/1.png", "test/0.png"], files)
    assert [item.caption for item in items.values()] == ["own", ""]
    assert dataset.faults[0].endswith("not used: test/0.png and 1 more.")
    assert "metadata_old.csv gives a second caption" in dataset.faults[1]


def test_diffusion_pipes_folders_add_up_their_repeats(read):
    config = "num_repeats = 3\n[[directory]]\npath = '/x/a'\n[[directory]]\npath = 'a'\n"
    items, _ = read(["a/a.png", "b/b.png"], {"dataset.toml": config})
    assert {name: item.repeats for name, item in items.items()} == {"a/a.png": 6}


def test_ai_toolkits_placeholder_takes_the_trigger(read):
    items, dataset = read(["a.png"], {"a.txt": "a photo of [trigger] smiling"})
    assert dataset.trigger == ""
    assert as_trained(items["a.png"].caption, "m1a") == "a photo of m1a smiling"
