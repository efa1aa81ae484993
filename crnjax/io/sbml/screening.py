"""What is checked before libSBML sees a file, as it would fetch, overflow or never finish."""

import re
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from ...errors import InputError
from ...network.expression import MAX_LEAVES
from ..limits import MAX_CHARACTERS, read_bytes

MAX_NESTING, MAX_FORMULA, MAX_ELEMENTS, MAX_MODELS_DEEP = 1000, 10_000, 2_000_000, 32
# libSBML's copy of even an empty submodel takes the memory of this many elements.
_SUBMODEL = 200
_RESCALED = ("kineticLaw", "rateRule", "delay")
_PACKAGE = re.compile(r"http://www.sbml.org/sbml/level3/version\d/(\w+)/version\d required")


def screen(content: str, source: str, folder: Path | None, lines: bool) -> None:
    """Refuse XML that is malformed or too large, or that reaches beyond its own folder."""

    @cache
    def outline(path: Path) -> _Outline:
        return _Outline(read_bytes(path), str(path), path.parent)

    @cache
    def size(file: _Outline, model: str, depth: int) -> int:
        """Of a model once its submodels are copied into it."""
        if depth > MAX_MODELS_DEEP:
            raise InputError(
                f"{source}: submodels nest more than {MAX_MODELS_DEEP} deep, or in a circle"
            )
        if model in file.external:
            path, name = file.external[model]
            return size(outline(path), name or outline(path).main, depth + 1)
        return file.sizes[model] + sum(size(file, x, depth + 1) for x in file.submodels[model])

    if len(content) > MAX_CHARACTERS:
        raise InputError(f"{source} is longer than {MAX_CHARACTERS:,} characters")
    top = _Outline(content, source, folder, lines)
    files, seen = [top], set()
    for file in files:
        for path in {path for path, _ in file.external.values()} - seen:
            seen.add(path)
            files.append(outline(path))
        if any(size(file, model, 0) > MAX_ELEMENTS for model in [*file.sizes, *file.external]):
            raise InputError(
                f"{source}: with its submodels it has over {MAX_ELEMENTS:,} elements, "
                f"counting {_SUBMODEL} more for each submodel"
            )
    if any(file.rescales for file in files):
        for file in (file for file in files if file.without_math):
            raise InputError(
                f"{file.source}: a {file.without_math} has no math, so a submodel's time or "
                "extent cannot be converted"
            )


class _Outline:
    """The models of a file: their sizes, their submodels, and those that are in other files."""

    def __init__(self, content: bytes | str, source: str, folder: Path | None, lines: bool = True):
        self.source, self.folder, self.lines = source, folder, lines
        self.sizes, self.submodels = Counter[str](), defaultdict[str, list[str]](list)
        self.external: dict[str, tuple[Path, str]] = {}
        self.main, self._model, self._depth = "", "", 0
        # libSBML crashes if it is to rescale a formula that was left out.
        self.rescales, self.without_math, self._has_math = False, "", False
        self._open = [[0, 0]]  # for each open element: its children, and the height of the tallest
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.StartDoctypeDeclHandler = lambda *_: self._refuse(
            "SBML has no DOCTYPE, and its entities are never read; remove it"
        )
        try:
            parser.Parse(content, True)
        except expat.ExpatError as error:
            self._refuse(f"this is not well-formed XML: {expat.ErrorString(error.code)}")
        except (LookupError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            self._refuse(f"{error}; save it as UTF-8")

    def _start(self, name: str, given: dict[str, str]) -> None:
        tag, attributes = name.split()[-1], {key.split()[-1]: x for key, x in given.items()}
        if self._depth == 0:
            self._check_root(tag, given)
        self._depth += 1
        self._open.append([0, 0])
        if self._depth > MAX_NESTING or len(attributes.get("formula", "")) > MAX_FORMULA:
            self._refuse(
                f"nesting over {MAX_NESTING:,} deep, or a formula over {MAX_FORMULA:,} long"
            )
        if (tag, self._depth) in (("model", 2), ("modelDefinition", 3)):
            self._model = attributes.get("id", "")
            self.main = self._model if tag == "model" else self.main
        elif tag == "submodel":
            self.submodels[self._model].append(attributes.get("modelRef", ""))
            self.sizes[self._model] += _SUBMODEL
            self.rescales |= any(key.endswith("ConversionFactor") for key in attributes)
        elif tag in (*_RESCALED, "math"):
            self._has_math = tag == "math"
        elif tag == "externalModelDefinition":
            path = self._beside(attributes.get("source", ""))
            self.external[attributes.get("id", "")] = path, attributes.get("modelRef", "")
        self.sizes[self._model] += 1

    def _end(self, name: str) -> None:
        self._depth -= 1
        if (tag := name.split()[-1]) in _RESCALED and not self._has_math:
            self.without_math = tag
        # libSBML nests a long sum two terms at a time, and then recurses until it crashes.
        (children, tallest), parent = self._open.pop(), self._open[-1]
        height = tallest + max(children - 2, 0) * (tag == "apply")
        if height > MAX_LEAVES:
            self._refuse(f"the formula has more than {MAX_LEAVES:,} terms")
        parent[:] = parent[0] + 1, max(parent[1], height)

    def _check_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag != "sbml":
            self._refuse(f"this is not SBML: it starts with <{tag:.40}>")
        for key, value in attributes.items():
            package = match[1] if (match := _PACKAGE.fullmatch(key)) else key.split()[0]
            if key.endswith(" required") and value.strip() in ("true", "1") and package != "comp":
                self._refuse(
                    f"the model needs the SBML package {package!r}, which is not supported"
                )

    def _beside(self, source: str) -> Path:
        name = source.removeprefix("file:")
        if self.folder is None:
            self._refuse(f"the model refers to the file {source!r}, so read it with load")
        path = (self.folder / name).resolve()
        if re.search(r"^[/\\]|[:?%]", name) or not path.is_relative_to(self.folder.resolve()):
            self._refuse(
                f"{source!r} is not read: an external model must be a file beside this one"
            )
        if not path.is_file():
            self._refuse(f"the external model {source!r} is not beside this file")
        return path

    def _refuse(self, cause: str) -> NoReturn:
        place = f", line {self._parser.CurrentLineNumber}" * self.lines
        raise InputError(f"{self.source}{place}: {cause}")
