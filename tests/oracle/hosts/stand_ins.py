"""Empty packages in place of those that a server imports and that building a model never calls."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import transformers.utils


def any_name(_, name):
    if name.startswith("__"):
        raise AttributeError(name)
    return AnyClass(name, (Anything,), {})


class AnyClass(type):
    __getattr__ = any_name


class Anything(metaclass=AnyClass):
    """A base class, an annotation or a decorator."""

    __getattr__ = any_name

    def __init__(self, *arguments, **options):
        pass

    def __init_subclass__(cls, **options):
        pass

    def __class_getitem__(cls, key):
        return cls

    def __call__(self, decorated=None, *arguments, **options):
        return decorated

    @classmethod
    def __get_pydantic_core_schema__(cls, *arguments):
        return {"type": "any"}


class AnyModule(ModuleType):
    __getattr__ = any_name


class Finder:
    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, path, target=None):
        known = name.partition(".")[0] in self.packages
        return ModuleSpec(name, self, is_package=True) if known else None

    def create_module(self, spec):
        return AnyModule(spec.name)

    def exec_module(self, module):
        pass


def stand_in_for(packages):
    # transformers remembers the answer, and would otherwise use the empty package.
    transformers.utils.is_torchvision_available()
    transformers.utils.is_sentencepiece_available()
    sys.meta_path.append(Finder(packages.split()))
