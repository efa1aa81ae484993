"""The genetic perceptron of Bates, Blyuss, Alsaedi and Zaikin (PLoS ONE 10(5): e0125079, 2015).

The circuit's equations are reconstructed from that paper's prose.
"""

from .cell import GenePerceptron
from .circuit import GeneCircuit
from .exact import accuracy, baseline_accuracy, density
from .learning import Learned, delta_rule, mean_field
from .molecules import TunedThreshold, stochastic_accuracy, tune_threshold
from .noise import Estimate, sample_accuracy, score
from .optima import optimal_threshold, optimal_variance
from .tuning import Tuning, tune

__all__ = [
    "Estimate",
    "GeneCircuit",
    "GenePerceptron",
    "Learned",
    "TunedThreshold",
    "Tuning",
    "accuracy",
    "baseline_accuracy",
    "delta_rule",
    "density",
    "mean_field",
    "optimal_threshold",
    "optimal_variance",
    "sample_accuracy",
    "score",
    "stochastic_accuracy",
    "tune",
    "tune_threshold",
]
