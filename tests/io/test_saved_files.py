"""Files as people and Windows save them, and small files that stand for huge models."""

import pytest

import crnjax as crn
from crnjax.inference.problem_file import load_problem
from crnjax.io.sbml import isolation

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
ROOT = '<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"'
SBML = f"""{ROOT}>
<model id="m" name="Café"><listOfParameters>
<parameter id="k" value="1.5" constant="true"/>
</listOfParameters></model></sbml>
"""
TEXTS = {
    "crn": "# Café\nA -> B [k]\nk = 1.5\n",
    "ant": "// Café\nA => B; k * A\nk = 1.5\n",
    "xml": DECLARATION + SBML,
    "net": "# Café\nbegin parameters\n1 k 1.5\nend parameters\nbegin species\n1 A 1\n"
    "end species\nbegin reactions\n1 1 0 k\nend reactions\n",
}


@pytest.mark.parametrize("suffix", TEXTS)
def test_files_from_windows(suffix, tmp_path):
    path = tmp_path / "Müller 細胞" / f"MODEL.{suffix.upper()}"
    path.parent.mkdir()
    path.write_text("\n \n" + TEXTS[suffix], encoding="utf-8-sig", newline="\r\n")
    assert crn.load(path)["k"] == 1.5
    for encoding in ("utf-16", "iso-8859-1"):
        path.write_text(TEXTS[suffix].replace("UTF-8", encoding), encoding=encoding)
        with pytest.raises(crn.InputError, match=r"line \d: .*save it as UTF-8"):
            crn.load(path)


@pytest.mark.parametrize(
    "start",
    ["", "\n\n" + DECLARATION, '<?xml version="1.0"?>', "<?xml version='1.0'\nencoding='ASCII'?>"],
)
def test_any_declaration_is_read_and_shifts_no_line(start, tmp_path):
    path = tmp_path / "model.xml"
    path.write_text(start + SBML, encoding="utf-8")
    assert crn.load(path)["k"] == 1.5
    line = 3 + start.count("\n")
    with pytest.raises(crn.InputError, match=f"line {line}:"):
        crn.parse(start + SBML.replace("1.5", "1,5"), format="sbml")


def test_antimony_imports_from_beside_the_file(tmp_path):
    (tmp_path / "part.ant").write_text("model part()\nk = 1.5\nend\n")
    (tmp_path / "whole.ant").write_text('import "part.ant"\nx: part()\n')
    assert crn.load(tmp_path / "whole.ant").values.tolist() == [1.5]


def test_antimony_errors_name_the_cause_and_the_format(tmp_path):
    text = "model part()\nk = 2\nend\nmodel *whole()\nA: part()\nat time > 5: A.k = 0\nend\n"
    with pytest.raises(crn.InputError, match=r"line 7: In the <event> .* 'A_k' does not refer"):
        crn.parse(text, format="antimony")
    (tmp_path / "model.txt").write_text("A -> B [1]")
    with pytest.raises(crn.InputError, match="read as Antimony"):
        crn.load(tmp_path / "model.txt")


def test_antimony_is_stopped_if_it_does_not_end(monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS", 1)
    doubling = "".join(f"x{i + 1} := x{i} * x{i}\n" for i in range(60))
    with pytest.raises(crn.InputError, match="took more than 1 s"):
        crn.parse("x0 = 1\n" + doubling, format="antimony")


def test_submodels_that_multiply_are_refused_even_if_empty():
    def model(tag, level):
        parts = (f'<c:submodel c:id="{x}" c:modelRef="m{level - 1}"/>' for x in "ab")
        inside = f"<c:listOfSubmodels>{''.join(parts)}</c:listOfSubmodels>" * (level > 0)
        return f'<{tag} id="m{level}">{inside}</{tag}>'

    definitions = "".join(model("c:modelDefinition", level) for level in range(14))
    text = (
        f'{ROOT} xmlns:c="http://www.sbml.org/sbml/level3/version1/comp/version1" '
        f'c:required="true">{model("model", 14)}'
        f"<c:listOfModelDefinitions>{definitions}</c:listOfModelDefinitions></sbml>"
    )
    with pytest.raises(crn.InputError, match="for each submodel"):
        crn.parse(text, format="sbml")


@pytest.mark.parametrize(
    ("law", "cause"),
    [
        ("", "kineticLaw has no math"),
        ('<math xmlns="http://www.w3.org/1998/Math/MathML"/>', "a malformed formula in a submodel"),
    ],
)
def test_a_law_that_would_crash_libsbml_is_not_rescaled(law, cause):
    text = (
        f'{ROOT} xmlns:c="http://www.sbml.org/sbml/level3/version1/comp/version1" '
        'c:required="true"><model id="m"><listOfParameters>'
        '<parameter id="n" value="2" constant="true"/></listOfParameters><c:listOfSubmodels>'
        '<c:submodel c:id="x" c:modelRef="f" c:timeConversionFactor="n"/></c:listOfSubmodels>'
        '</model><c:listOfModelDefinitions><c:modelDefinition id="f"><listOfReactions>'
        f'<reaction id="J" reversible="false"><kineticLaw>{law}</kineticLaw></reaction>'
        "</listOfReactions></c:modelDefinition></c:listOfModelDefinitions></sbml>"
    )
    with pytest.raises(crn.InputError, match=cause):
        crn.parse(text, format="sbml")


def test_a_sum_in_endless_brackets_is_refused():
    with pytest.raises(crn.InputError, match="column 14: brackets are nested"):
        crn.parse("A -> [rate = " + "(" * 50_000 + "A" + " + A)" * 50_000 + "]")


def test_a_sum_that_would_crash_libsbml_is_refused():
    terms = "<cn>1</cn>" * 60_000
    rule = (
        '<listOfRules><assignmentRule variable="k">'
        '<math xmlns="http://www.w3.org/1998/Math/MathML">'
        f"<apply><plus/><apply><plus/>{terms}</apply>{terms}</apply>"
        "</math></assignmentRule></listOfRules></model>"
    )
    with pytest.raises(crn.InputError, match="line 4: the formula has more than 100,000 terms"):
        crn.parse(SBML.replace("</model>", rule), format="sbml")


def test_an_endless_integer_is_not_toml(tmp_path):
    (tmp_path / "problem.toml").write_text(f"design = [[{'9' * 5000}]]")
    with pytest.raises(crn.InputError, match="not valid TOML"):
        load_problem(tmp_path / "problem.toml")


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "design = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a,b" '])
def test_a_key_of_endless_depth_is_refused(tmp_path, line, part):
    (tmp_path / "problem.toml").write_text(
        "title = 'deep'\n" + line.format(".".join([part] * 30_000))
    )
    with pytest.raises(crn.InputError, match="line 2: a key is nested more than 100 deep"):
        load_problem(tmp_path / "problem.toml")
