import codecs

import pytest
from PIL import Image, ImageCms

from longbrush.core.library.pictures.inputs import open_flat
from longbrush.core.training import captions
from longbrush.core.training.importing import from_folder, from_pictures
from longbrush_agent.contract.errors import LongbrushError
from tests.support.training import WORD, concept_folder


def put(path, caption=None, colour="red", size=(64, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    if caption is not None:
        path.with_suffix(".txt").write_bytes(
            caption if isinstance(caption, bytes) else caption.encode()
        )
    return path


@pytest.mark.parametrize(
    ("data", "text", "said"),
    [
        (codecs.BOM_UTF8 + "café, blue\r\n".encode(), "café, blue", None),
        ("café,\nblue,, sky,".encode("utf-16"), "café, blue, sky", None),
        ("déjà vu, été".encode("cp1252"), "déjà vu, été", "Windows-1252"),
        ("青い髪のキャラ".encode("cp932"), "青い髪のキャラ", "Shift-JIS"),
        ("蓝色头发的女孩".encode("gbk"), "蓝色头发的女孩", "GB 2312"),
        ("рыжая кошка".encode("cp1251"), "рыжая кошка", "Windows-1251"),
        (b"{\\rtf1 cat}", "", "rich text"),
        ("猫".encode() * 9000, "猫" * 2000, "is cut"),
    ],
    ids=range(8),
)
def test_captions_are_read_as_they_were_saved(data, text, said, tmp_path):
    put(tmp_path / "a.png", data)
    dataset = from_folder(tmp_path)
    assert dataset.items[0].caption == text
    assert [said in fault and "a.txt" in fault for fault in dataset.faults] == [True] * bool(said)


def test_kohyas_folders_give_repeats_a_trigger_and_a_class(tmp_path):
    put(tmp_path / "img" / "10_sks dog" / "a.JPG")
    put(tmp_path / "img" / "10_sks dog" / "b.png")
    (tmp_path / "img" / "10_sks dog" / "B.png.TXT").write_text("sks dog, running")
    (tmp_path / "img" / "10_sks dog" / "lost.txt").write_text("x")
    put(tmp_path / "reg" / "1_dog" / "c.png")
    dataset = from_folder(tmp_path)
    assert [(it.caption, it.repeats) for it in dataset.items] == [
        ("sks dog", 10),
        ("sks dog, running", 10),
    ]
    assert (dataset.trigger, dataset.kind) == ("sks", "dog")
    assert [
        "lost.txt is the caption of no" in dataset.faults[0],
        "reg is left out" in dataset.faults[1],
    ] == [True] * 2
    assert captions.without_trigger("sks dog, running", "sks", "dog") == "dog, running"
    assert from_folder(put(tmp_path / "20240501_trip" / "a.png").parent).items[0].repeats == 1


def test_rotation_transparency_and_cmyk_are_handled_and_a_bad_file_is_named(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "turned.jpg", exif=exif)
    Image.new("RGBA", (64, 64), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("CMYK", (64, 64), (0, 255, 255, 0)).save(tmp_path / "print.jpg")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("L", (64, 64), 99).save(tmp_path / "misfit.png", icc_profile=profile)
    (tmp_path / "short.png").write_bytes((tmp_path / "clear.png").read_bytes()[:50])
    dataset = from_folder(tmp_path)
    assert [item.size for item in dataset.items] == [(64, 64)] * 3 + [(40, 80)]
    colours = [
        open_flat(tmp_path / name)[0].getpixel((5, 5))
        for name in ("clear.png", "print.jpg", "misfit.png")
    ]
    assert colours == [(255, 255, 255), (255, 0, 0), (99, 99, 99)]
    assert ["short.png cannot be read" in fault for fault in dataset.faults] == [True]


def test_a_folder_with_nothing_to_learn_is_refused(tmp_path):
    with pytest.raises(LongbrushError, match="is not a folder"):
        from_folder(tmp_path / "nowhere")
    (tmp_path / "photo.heic").write_bytes(b"????")
    with pytest.raises(LongbrushError, match=r"no pictures that can be read.*photo\.heic"):
        from_folder(tmp_path)


def test_duplicates_small_pictures_and_empty_captions_are_flagged(tmp_path):
    folder = concept_folder(tmp_path / "in", 6)
    with Image.open(folder / "02.png") as original:
        original.resize((128, 128)).save(folder / "copy.jpg", quality=95)
    put(folder / "tiny.png", "dot", size=(20, 30))
    flags = captions.flags(from_folder(folder), 64)
    assert flags == {
        str(folder / "02.png"): ["Duplicate of copy.jpg"],
        str(folder / "copy.jpg"): ["No caption"],
        str(folder / "tiny.png"): ["Small: 20×30"],
    }


def test_editing_captions(tmp_path):
    for number, text in enumerate(["a cat, Cat, hat", "catalogue, hat", "a photo of 猫耳 cat"]):
        put(tmp_path / f"{number}.png", text)
    dataset = from_folder(tmp_path)
    assert dataset.trigger == ""
    assert captions.tag_counts(it.caption for it in dataset.items)[0] == ("hat", 2)
    changed = captions.replace_in_captions(
        captions.replace_in_captions(dataset, "cat", r"\1"), "hat", ""
    )
    assert [it.caption for it in changed.items] == [r"a \1, \1", "catalogue", r"a photo of 猫耳 \1"]
    assert [captions.as_trained(it.caption, "cat") for it in dataset.items[:2]] == [
        "a cat, Cat, hat",
        "cat, catalogue, hat",
    ]
    assert captions.as_trained("a cat", "") == "a cat"
    assert captions.guess_trigger(["a photo of sks dog", "", "the sks, in a photo"]) == "sks"


def test_gallery_pictures_start_with_their_prompts_as_plain_words(warm_desk):
    drawn = warm_desk.ok(
        "generate", r"(red:1.2) circle \(big\) BREAK on black # mine", "--model", "practice"
    )
    dataset = from_pictures("mine", [warm_desk.studio.library.images.of_job(drawn["job"])[0].path])
    assert dataset.items[0].caption == "red circle (big), on black"
    found = warm_desk.ok("datasets", "add", "mine", "--where", f"job:{drawn['job']}")
    assert found["pictures"][0]["caption"] == dataset.items[0].caption


def test_the_commands_edit_a_dataset_and_never_the_users_files(desk, tmp_path):
    folder = concept_folder(tmp_path / "in", 4)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert desk.ok("datasets", "add", "Shapes", folder)["trigger"] == WORD
    desk.ok("datasets", "caption", "shapes", "01.png", "odd one")
    assert desk.ok("datasets", "replace", "shapes", "white", "snow")["changed"] == 2
    desk.ok("datasets", "drop", "shapes", 4)
    desk.ok("datasets", "trigger", "shapes", "blip")
    desk.ok("datasets", "rename", "shapes", "Blips")
    assert "has no picture 9" in desk.refused("datasets", "drop", "blips", 9)
    assert desk.ok("datasets", "show", "blips")["tags"] == {"zork on snow": 2, "odd one": 1}
    assert desk.ok("datasets", "list")["datasets"] == [
        {"name": "Blips", "trigger": "blip", "count": 3}
    ]
    desk.ok("datasets", "remove", "blips")
    assert "no dataset called" in desk.refused("datasets", "trigger", "blips", "x")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
