"""The mark by which pickling sees through a decorator. By itself, so that decorating a class loads nothing heavy."""


class ClassWrapper:
    """Something that takes a class's place in its module, as `remote_class` does."""

    __wrapped__: type
