"""Any text gives a model or a located error, and any model is saved whole or not at all."""

import copy
import re
import zlib
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crnjax as crn
from crnjax.errors import ParseError
from crnjax.model.rate_laws import evaluate_constant

RANDOMS = st.randoms(use_true_random=True)
NAMES = ["A", "B", "x", "k", "V", "y", "J", "θ", "time", "pi", "k1", "late", '"R(l)"']
FORMS = "{}+{} {}-{} {}*{} {}/{} {}^{} -{} ({}) ({}<{}) ({}=={}) ({}&&{}) ({}||{}) if({},{},{})"
FORMS += " min({},{}) log({}) log2({}) sqrt({}) logistic({}) floor({})"
STATEMENTS = [
    *("N -> N [F]", "2 N <=> N [F, rate = F]", "N: N + N <=> [F, F]", "N: -> N [rate = F]"),
    *("N = F", "N := F", "N @constant F", "N @parameter F", "N @rate F", "N @in N"),
    *("N @amount_in N", "@fail F", "@when F: N = F", "@when F: [priority = F, at_start]"),
    "@when F > F: N = F, N = F [delay = F, late, cancellable]",
]
TEXT = "A -> B [k]; k @parameter 2; V @parameter 3; A = k; y := A + 1; x @rate 1"
NET = """begin parameters
1 k 0.5
2 R0 2*k
end parameters
begin functions
1 f() if(Total>1,k,0)
end functions
begin species
1 R(r) R0
2 @EC::$L() 1
end species
begin reactions
1 1,1 2 0.5*k #Rule1
2 1,2 0 2*MM k R0
3 2 1 f
4 1 2 Sat k 1
5 1 2 Hill k 1 2
end reactions
begin groups
1 Total 1,2*2
end groups
"""
SBML = """<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1">
<model id="m"><listOfFunctionDefinitions><functionDefinition id="f"><math><lambda>
<bvar><ci>u</ci></bvar><apply><root/><degree><cn>3</cn></degree><ci>u</ci></apply>
</lambda></math></functionDefinition></listOfFunctionDefinitions>
<listOfCompartments><compartment id="V" size="2" constant="true"/></listOfCompartments>
<listOfSpecies>
<species id="A" compartment="V" initialAmount="3" hasOnlySubstanceUnits="false"
 boundaryCondition="false" constant="false"/>
<species id="B" compartment="V" initialConcentration="1" hasOnlySubstanceUnits="true"
 boundaryCondition="false" constant="false"/>
</listOfSpecies>
<listOfParameters><parameter id="k" value="1" constant="true"/><parameter id="y" constant="false"/>
<parameter id="x" value="0" constant="false"/><parameter id="z" constant="false"/>
</listOfParameters>
<listOfInitialAssignments><initialAssignment symbol="x"><math>
<apply><ci>f</ci><ci>k</ci></apply></math></initialAssignment></listOfInitialAssignments>
<listOfRules><assignmentRule variable="y"><math><piecewise><piece><cn type="rational">1<sep/>2</cn>
<apply><lt/><ci>A</ci><cn type="e-notation">1<sep/>-2</cn></apply></piece>
<otherwise><ci>J</ci></otherwise></piecewise></math></assignmentRule>
<rateRule variable="x"><math><apply><log/><logbase><cn>3</cn></logbase><ci>B</ci></apply></math>
</rateRule><algebraicRule><math><apply><plus/><ci>z</ci><ci>y</ci></apply></math></algebraicRule>
</listOfRules>
<listOfConstraints><constraint><math><true/></math></constraint></listOfConstraints>
<listOfReactions><reaction id="J" reversible="true" fast="false">
<listOfReactants><speciesReference species="A" stoichiometry="1" constant="true"/></listOfReactants>
<listOfProducts><speciesReference id="n" species="B" stoichiometry="2" constant="true"/>
</listOfProducts><kineticLaw><math><apply><minus/><apply><times/><ci>k</ci><ci>A</ci></apply>
<apply><times/><ci>r</ci><apply><power/><ci>B</ci><cn>2</cn></apply></apply></apply></math>
<listOfLocalParameters><localParameter id="r" value="2"/></listOfLocalParameters></kineticLaw>
</reaction></listOfReactions>
<listOfEvents><event useValuesFromTriggerTime="true"><trigger initialValue="true" persistent="true">
<math><apply><gt/><csymbol definitionURL="http://www.sbml.org/sbml/symbols/time">t</csymbol>
<cn>1</cn></apply></math></trigger><delay><math><ci>k</ci></math></delay><listOfEventAssignments>
<eventAssignment variable="A"><math><cn>4</cn></math></eventAssignment></listOfEventAssignments>
</event></listOfEvents></model></sbml>"""
MATH = '<math xmlns="http://www.w3.org/1998/Math/MathML">'
VALUES = "A B V k x y z J n r f m true false 0 -1 0.5 2 1e400 INF NaN".split(" ")  # noqa: SIM905
OPERATORS = "plus minus times divide power root log max rem and not xor eq neq sec factorial true"


def formula(random, depth=2):
    if depth == 0 or random.random() < 0.45:
        return random.choice([*"AxkkVVy012", "0.1", "1e300", "time", random.choice(NAMES)])
    return random.choice(FORMS.split()).format(*(formula(random, depth - 1) for _ in range(3)))


def random_text(random):
    def filled(blank):
        return random.choice(NAMES) if blank[0] == "N" else formula(random)

    added = random.choices(STATEMENTS, k=random.randint(1, 3))
    lines = TEXT.split("; ") + [re.sub("[NF]", filled, each) for each in added]
    return "\n".join(random.sample(lines, len(lines)))


def damaged(random, text):
    words = re.findall(r"\w+|\W", text)
    others = [*words, "", "", "_pi", "time", "²", "٣", "1e999", "9" * 5000, "\0", "\u2028", '"']
    for _ in range(random.randint(1, 2)):
        words[random.randrange(len(words))] = random.choice(others)
    return "".join(words)


def damaged_sbml(random, text=SBML):
    root = ElementTree.fromstring(text.replace(" xmlns=", " space="))
    for _ in range(random.randint(1, 3)):
        parent, child = random.choice([(x, y) for x in root.iter() for y in x] or [(root, root)])
        other = copy.deepcopy(random.choice(list(root.iter())))
        match random.randrange(8):
            case 0 if child is not root:
                parent.remove(child)
            case 1:
                parent.append(random.choice([other, copy.deepcopy(child)]))
            case 2 if child.attrib:
                del child.attrib[random.choice(list(child.attrib))]
            case 3:
                child.attrib |= other.attrib
            case _ if child.attrib:
                child.set(random.choice(list(child.attrib)), random.choice([*VALUES, ""]))
            case _ if child.tag in ("ci", "cn"):
                child.text = random.choice([*VALUES, ""])
            case _ if parent.tag == "apply":
                child.tag = random.choice(OPERATORS.split())
    text = ElementTree.tostring(root, encoding="unicode").replace(" space=", " xmlns=")
    return text.replace("<math>", MATH)


def meaning(model):
    """All that a run depends on, with each formula as its value at one point."""
    network = model.network

    def at_point(x):
        def lookup(name):
            return 0.5 + zlib.crc32(name.encode()) / 2**32

        return x and f"{evaluate_constant(network.expanded(x), lookup, float, 0.7) + 0:.9g}"

    def event(x):
        settings = [(name, at_point(value)) for name, value in x.assignments]
        options = at_point(x.delay), at_point(x.priority), x.cancellable, x.at_start, x.late
        return at_point(x.trigger) == "0", settings, options

    def reaction(x):
        changes = [(name, at_point(value)) for name, value in x.yields]
        return x.name, x.reactants, x.products, x.mass_action, at_point(x.flux), sorted(changes)

    return {
        "species": dict(zip(model.species, model.y0.tolist(), strict=True)),
        "parameters": dict(zip(model.parameters, model.values.tolist(), strict=True)),
        "places": (network.constant, network.compartments, network.amounts),
        "reactions": list(map(reaction, network.reactions)),
        "events": [event(x) for x in sorted(network.events, key=lambda x: x.fails)],
    } | {
        # A stoichiometry that varies needs a name in SBML, and comes back with that observable.
        kind: {x: at_point(f) for x, f in getattr(network, kind).items() if "_yield" not in x}
        for kind in ("observables", "derived", "rate_rules")
    }


def check(text, path):
    """The model, if the text is one."""
    path.write_text(text, encoding="utf-8")
    try:
        model = crn.load(path)
    except crn.InputError as error:
        assert isinstance(error, ParseError) or path.suffix == ".xml", error
        assert str(error).startswith(str(path)), error
        return None
    for saved in (path.with_name("saved.crn"), path.with_name("saved.xml")):
        try:
            crn.save(model, saved)
        except crn.InputError as error:
            assert "cannot hold" in str(error), error
            assert saved.suffix != path.suffix or "time" in model, error
        else:
            assert meaning(crn.load(saved)) == meaning(model), saved.suffix
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def test_the_undamaged_texts_are_models(folder):
    sbml = SBML.replace("<math>", MATH)
    for text, name in ((TEXT, "model.crn"), (NET, "model.net"), (sbml, "model.xml")):
        assert check(text, folder / name) is not None


@given(RANDOMS)
@settings(max_examples=100)
def test_statements(folder, random):
    check(random_text(random), folder / "model.crn")
    check(damaged(random, random_text(random)), folder / "model.crn")


@given(RANDOMS)
@settings(max_examples=100)
def test_bionetgen(folder, random):
    check(damaged(random, NET), folder / "model.net")


@given(RANDOMS)
@settings(max_examples=80)
def test_sbml(folder, random):
    check(damaged_sbml(random), folder / "model.xml")
