"""Models as other programs run them. Nothing of the training images goes with one.

Each of `FORMATS` is a module here, which reads the `Model`'s description, and has:

- `write(model, path, **options)`, whose keywords are those flags of `export` that it takes;
- `answer(path, inputs)`: the written model's outputs, by name, for images of the model's size;
- `SUFFIX`, if it is a file. A file takes samples as they are, under any intensity window;
- `MAX_BYTES`, if such a file has a limit;
- `place(out)`, if it goes somewhere inside `out`.
"""

from collections.abc import Iterable

FORMATS = "keras", "litert", "onnx", "savedmodel", "serving"


def labels_text(classes: Iterable[object]) -> str:
    """One name a line."""
    text = "".join(" ".join(str(name).splitlines()) + "\n" for name in classes)
    return text.encode(errors="backslashreplace").decode()  # A folder's name may not be UTF-8.
