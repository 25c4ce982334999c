"""Models as other programs run them. Nothing of the training images goes with one.

Each of `FORMATS` is a module here, which reads the `Model`'s description, and has:

- `write(model, path, **options)`, whose keywords are those flags of `export` that it takes;
- `answer(path, inputs)`: the written model's outputs, by name, for images of the model's size;
- `SUFFIX`, if it is a file. A file takes samples as they are, under any intensity window;
- `place(out)`, if it goes somewhere inside `out`.
"""

FORMATS = "keras", "litert", "savedmodel", "serving"
