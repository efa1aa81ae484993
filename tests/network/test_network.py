import pytest

import crnjax as crn


def test_equal_content_gives_equal_networks():
    built = crn.Network([crn.Reaction({"A": 2}, {"B": 1}, "k")])
    parsed = crn.parse("A + A -> B [k]; k = 5").network
    assert built == parsed and hash(built) == hash(parsed)
    assert built != crn.parse("2A -> B [rate = k]; k = 5").network
    assert built != crn.Network(built.reactions, constant=["A"])
    assert built != crn.Network(built.reactions, species=["B", "A"])


@pytest.mark.parametrize(
    ("reactants", "rate", "options", "message"),
    [
        ({"A": 1.5}, "k", {}, "whole number"),
        ({"A B": 1}, "k", {}, "is not a name"),
        ({"A": 1}, "A", {}, "cannot contain the species A"),
        ({"A": 1}, "k", {"species": ["a"]}, "unknown species 'A'"),
        ({"A": 1}, "k", {"parameters": ["k", "A"]}, "used twice"),
    ],
)
def test_bad_networks(reactants, rate, options, message):
    with pytest.raises(crn.InputError, match=message):
        crn.Network([crn.Reaction(reactants, {}, rate)], **options)
