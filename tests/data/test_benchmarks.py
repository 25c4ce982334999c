import json
import shutil

import pytest

from fc_tf.data.benchmark import plan_benchmark
from fc_tf.data.dataset import read
from fc_tf.data.readers import benchmarks
from fc_tf.utils.errors import UserError


@pytest.fixture
def small_pacs(tree):
    root = tree(
        *(
            f"pacs/{domain}/{label}"
            for domain in benchmarks.PACS_DOMAINS
            for label in ("dog", "house")
        )
    )
    (root / "pacs_splits").mkdir()
    for domain in benchmarks.PACS_DOMAINS:
        for split, files in (("train", (0, 1, 2)), ("crossval", (3,))):
            lines = [f"{domain}/dog/{n}.png 1\n{domain}/house/{n}.png 6\n" for n in files]
            (root / "pacs_splits" / f"{domain}_{split}_kfold.txt").write_text("".join(lines))
    return root


@pytest.mark.parametrize("folder", [".", "pacs"])
@pytest.mark.parametrize(("protocol", "sizes"), [("train", (6, 2)), ("train_val", (8, 0))])
def test_pacs_protocols(small_pacs, configure, folder, protocol, sizes):
    config = configure(small_pacs / folder, dataset="pacs", target="photo", pacs_protocol=protocol)
    benchmark = plan_benchmark(config).load()
    assert [(len(s.train), len(s.val or ())) for s in benchmark.sources] == [sizes] * 3
    (target,) = benchmark.targets
    assert (len(target.test), len(target.probe_train), len(target.probe_test)) == (8, 6, 2)


def test_only_table_5_needs_the_lists(small_pacs, configure):
    shutil.rmtree(small_pacs / "pacs_splits")
    with pytest.raises(UserError, match="`pacs_protocol=train_val"):
        plan_benchmark(configure(small_pacs, dataset="pacs"))
    plan = plan_benchmark(configure(small_pacs, dataset="pacs", pacs_protocol="train_val"))
    assert [len(source.train) for source in plan.load().sources] == [8] * 4


@pytest.mark.parametrize("has_lists", [True, False])
def test_pacs_as_domainbed_splits_it(tree, small_pacs, configure, has_lists):
    tree(
        *(
            f"pacs/{domain}/{label}"
            for domain in benchmarks.PACS_DOMAINS
            for label in ("dog", "house")
        ),
        count=10,
    )
    if not has_lists:
        shutil.rmtree(small_pacs / "pacs_splits")
    settings = {"dataset": "pacs", "pacs_protocol": "folders", "val_fraction": 0.2}

    def held_out(seed):
        benchmark = plan_benchmark(
            configure(small_pacs, target="photo", seed=seed, **settings)
        ).load()
        assert [(len(s.train), len(s.val)) for s in benchmark.sources] == [(16, 4)] * 3
        assert len(benchmark.targets[0].test) == 20
        return benchmark.sources[0].val.rows.tolist()

    assert held_out(0) == held_out(0) != held_out(1)


def test_the_real_pacs_lists_cover_the_real_folders(real_data, configure):
    root = real_data("pacs112.tar.gz")
    listed = sorted(read(config=configure(root, dataset="pacs")).images)
    assert len(listed) == 9991
    assert listed == sorted(map(str, root.glob("pacs/*/*/*")))


def test_the_mini_decathlon_gets_a_head_per_domain(real_data, configure):
    root = real_data("mini_decathlon.tar.gz") / "mini_decathlon"
    config = configure(root, target="flowers102,dtd10,eurosat5")
    plan, listings = plan_benchmark(config), read(config=config).listings
    assert not plan.shared
    assert [len(listings[name].classes()) for name in plan.sources] == [100, 100, 2, 10, 43, 150]


def test_the_organisers_annotations(real_data, configure, tmp_path):
    root = tmp_path / "decathlon-1.0"
    shutil.copytree(real_data("decathlon_annotations.tar.gz") / "annotations", root / "annotations")
    sizes = {"aircraft": (3333, 100), "dtd": (1880, 47), "ucf101": (3783, 101)}
    sizes["vgg-flowers"] = (6149, 102)
    found = benchmarks.find_decathlon(configure(tmp_path, dataset="decathlon"))
    assert list(found) == list(sizes)
    for name, size in sizes.items():
        (root / "data" / name).mkdir(parents=True)
        examples = found[name]().rows
        assert (len(examples), len({example.label for example in examples})) == size
    assert examples[0][:2] == (f"{root}/data/vgg-flowers/test/000001.jpg", "100000050")
    assert examples[0].split == "test"


def test_decathlon_layout(tmp_path, draw, configure):
    root = tmp_path / "decathlon-1.0"
    (root / "annotations").mkdir(parents=True)
    for name, number in (("dtd", 4), ("gtsrb", 5), ("svhn", 8)):
        for split, count in (("train", 4), ("val", 2)):
            files = [f"data/{name}/{split}/000{n % 2 + 1}/{n}.jpg" for n in range(count)]
            for file in files:
                draw(root / file)
            labels = [
                {"image_id": n, "category_id": number * 10**7 + n % 2 + 1} for n in range(count)
            ]
            images = [{"id": n, "file_name": file} for n, file in enumerate(files)]
            coco = json.dumps({"images": images, "annotations": labels})
            (root / "annotations" / f"{name}_{split}.json").write_text(coco)
        (root / "annotations" / f"{name}_test_stripped.json").write_text('{"images": []}')
    config = configure(tmp_path, dataset="decathlon", target="dtd")
    benchmark = plan_benchmark(config).load()
    assert benchmark.head_classes == (("50000001", "50000002"), ("80000001", "80000002"))
    (target,) = benchmark.targets
    assert (len(target.probe_train), len(target.probe_test), target.known_classes) == (4, 2, False)
    shutil.rmtree(root / "data" / "svhn")
    with pytest.raises(UserError, match=r"svhn was not found.*leave it out"):
        plan_benchmark(config)


@pytest.mark.parametrize(
    ("dataset", "top", "folders", "target"),
    [
        ("vlcs", "VLCS", "Caltech101,LabelMe,SUN09,VOC2007", "VOC2007"),
        ("vlcs", "VLCS", "CALTECH/train,LABELME/train,SUN/train,PASCAL/test", "VOC2007"),
        ("office_home", "OfficeHomeDataset", "Art,Clipart,Product,Real World", "Real World"),
        ("office_home", "office_home", "Art,Clipart,Product,Real_World", "Real World"),
        ("terra_incognita", ".", "location_100,location_38,location_43,location_46", "location_38"),
    ],
)
def test_domainbed_layouts(tree, configure, dataset, top, folders, target):
    root = tree(*(f"{top}/{f}/{label}" for f in folders.split(",") for label in ("bird", "dog")))
    benchmark = plan_benchmark(configure(root, dataset=dataset, target=target)).load()
    assert [len(source.train) for source in benchmark.sources] == [8] * 3
    assert benchmark.targets[0].known_classes


@pytest.mark.parametrize("dataset", ["pacs", "decathlon", "vlcs", "office_home", "terra_incognita"])
@pytest.mark.parametrize("given", [True, False])
def test_missing_data_says_where_to_get_it(tmp_path, configure, dataset, given):
    with pytest.raises(UserError, match=r"get it from .*https://.* unpack it as .*/<"):
        plan_benchmark(configure(tmp_path if given else "", dataset=dataset))
