"""VLCS, Office-Home and Terra Incognita, under the domain names that DomainBed gives them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.readers.class_folders import read_domain
from fc_tf.data.readers.domain import Domains, locate, missing
from fc_tf.data.readers.walk import subfolders

_DOMAINBED = "the download script of https://github.com/facebookresearch/DomainBed"
# The first release of VLCS names its folders so.
_ALIASES = {"caltech": "caltech101", "sun": "sun09", "pascal": "voc2007"}


@dataclass(frozen=True)
class FolderBenchmark:
    title: str
    domains: tuple[str, ...]
    obtain: str

    def find(self, config: DataConfig) -> Domains:
        root = locate(config.data_dir, lambda folder: len(self._in(folder)) == len(self.domains))
        if root is None:
            layout = f"{{{','.join(self.domains)}}}/<class>/<image>"
            raise missing(self.title, config.data_dir, self.obtain, layout)
        return {name: partial(read_domain, name, path) for name, path in self._in(root).items()}

    def _in(self, folder: Path) -> dict[str, Path]:
        present = {name_key(child.name): child for child in subfolders(folder)}
        present = {_ALIASES.get(key, key): child for key, child in present.items()}
        return {name: present[key] for name in self.domains if (key := name_key(name)) in present}


VLCS = FolderBenchmark("VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), _DOMAINBED)
OFFICE_HOME = FolderBenchmark(
    "Office-Home",
    ("Art", "Clipart", "Product", "Real World"),
    "https://www.hemanthdv.org/officeHomeDataset.html",
)
TERRA_INCOGNITA = FolderBenchmark(
    "Terra Incognita", ("location_100", "location_38", "location_43", "location_46"), _DOMAINBED
)
