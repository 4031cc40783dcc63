"""What the API reference needs beyond the docstrings as griffe reads them."""

import griffe
from prefect import Flow
from pydantic import BaseModel

import daskcluster
from daskcluster import flows
from daskcluster.estimators.registry import ESTIMATORS


class AttributeTypes(griffe.Extension):
    """griffe gives a documented attribute that has no annotation the type of the one before it."""

    def on_class(self, *, cls, **_):
        for section in cls.docstring.parsed if cls.docstring and "Attributes:" in cls.docstring.value else ():
            if isinstance(section, griffe.DocstringSectionAttributes):
                for attribute in section.value:
                    attribute.annotation = getattr(cls.all_members.get(attribute.name), "annotation", None)


class DeclaredArguments(griffe.Extension):
    """An estimator's docstring gets its arguments from their declarations when the class is made."""

    def on_class_instance(self, *, cls, **_):
        if cls.name in {estimator.__name__ for estimator in ESTIMATORS.values()}:
            cls.docstring.value = getattr(daskcluster, cls.name).__doc__


class FormFields(griffe.Extension):
    """The parameters of configs and flows are described in the words of Prefect's form."""

    def on_package(self, *, pkg, **_):
        for name in flows.__all__:
            if parameters := list(described(getattr(flows, name))):
                pkg["flows"][name].docstring.parsed.insert(1, griffe.DocstringSectionParameters(parameters))


def described(item):
    if isinstance(item, Flow):
        for name, field in item.parameters.properties.items():
            if field.get("description"):
                yield griffe.DocstringParameter(name, description=field["description"])
    elif isinstance(item, type) and issubclass(item, BaseModel):
        for name, field in item.model_fields.items():
            default = None if field.is_required() else repr(field.get_default(call_default_factory=True))
            yield griffe.DocstringParameter(name, description=field.description, value=default)
