"""How the API reference reads the source: an extension of Griffe, which mkdocstrings uses."""

import re

import griffe


class AsImported(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Only a section named in the plural is shown as code."""
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"^Example:$", "Examples:", obj.docstring.value, flags=re.M
            )

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """`crnjax.simulate` is the function, and not the module of the same name that holds it."""
        for name, member in list(pkg.members.items()):
            if name in (pkg.exports or ()) and member.is_module and name in member.members:
                pkg.set_member(name, griffe.Alias(name, member.final_target.members[name]))
