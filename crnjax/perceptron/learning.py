"""The delta rule with a spoiled threshold and noisy inputs, and where it settles on average."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..model.arrays import checked, checked_count, checked_key
from ..simulation.failure import raise_on_failure
from .arguments import checked_choice, checked_variances, checked_weights, elementwise, nan_unless
from .noise import with_noise
from .weighted_sum import WeightedSum

_UPDATES = ("clean", "noisy")
_NEWTON_STEPS, _TOLERANCE = 60, 1e-10


class Learned(NamedTuple):
    """Where the delta rule ends.

    Attributes:
        weights: the learned weights.
        error: their Euclidean distance from the true ones.
        ok: whether there is an answer. If not, the others are NaN.
    """

    weights: Float[Array, "*batch inputs"]
    error: Float[Array, "*batch"]
    ok: Bool[Array, "*batch"]


def delta_rule(
    weights: Any,
    true_threshold: Any,
    threshold: Any,
    variance: Any,
    *,
    key: PRNGKeyArray,
    samples: int = 1000,
    epochs: int = 2000,
    rate: Any = 0.01,
    update: str = "clean",
    start: Any = None,
) -> Learned:
    """Learn weights one example at a time, by w ← w + α (d − y) x.

    The right answer d comes from the true weights and threshold. The learner's answer y comes
    from its own weights, the threshold in use, and x with fresh noise. Those answers are steps,
    so derivatives of the result say nothing; use `mean_field` for them.

    Args:
        weights: the true weights.
        variance: of the noise on each input; one number or an array.
        key: one key, or an array of them for independent runs. The result has the axes of
            `variance` and then those of `key`.
        samples: the size of the training set, whose inputs are uniform on [0, 1].
        epochs: the passes through it.
        rate: α.
        update: whether the x in the update is the `"clean"` or the `"noisy"` one.
        start: the first weights; zero by default.
    """
    setting = _Setting.checked(weights, true_threshold, threshold, update)
    shape = setting.weights.shape
    return _delta_rule(
        setting,
        checked_variances(variance),
        checked_key(key, batched=True),
        checked("start", np.zeros(shape) if start is None else start, shape),
        checked("rate", rate, (), sign="positive"),
        checked_count("samples", samples, 10**6),
        checked_count("epochs", epochs, 10**6),
    )


def mean_field(
    weights: Any,
    true_threshold: Any,
    threshold: Any,
    variance: Any,
    *,
    update: str = "clean",
    throw: bool = True,
) -> Learned:
    """The weights at which the mean step of `delta_rule` vanishes: E[d x] = E[y x].

    Without noise they are the true weights times T₂/T₁. Noise can shrink them again, and the
    variance at which they pass the true ones is the learning resonance. They are differentiable
    in every argument.

    Args:
        throw: whether it raises if no such weights are found, or gives `ok` false and NaN. With
            much noise there may be none: the weights then grow for ever.

    Example:
        >>> print(crn.perceptron.mean_field([0.7, 0.7], 1.0, 1.1, 0.13177).weights.round(4))
        [0.7 0.7]
    """
    setting = _Setting.checked(weights, true_threshold, threshold, update)
    result = _mean_field(setting, checked_variances(variance))
    cause = (
        "the delta rule has no isolated fixed point here: the noise is too strong, the thresholds "
        "differ in sign or are zero, or the right answer is always the same"
    )
    return raise_on_failure(result, [(~result.ok.all(), cause)]) if throw else result


class _Setting(eqx.Module):
    weights: Float[Array, " inputs"]
    true_threshold: Float[Array, ""]
    threshold: Float[Array, ""]
    update: str = eqx.field(static=True)

    @classmethod
    def checked(cls, weights: Any, true_threshold: Any, threshold: Any, update: str) -> "_Setting":
        return cls(
            checked_weights(weights),
            checked("true_threshold", true_threshold, ()),
            checked("threshold", threshold, ()),
            checked_choice("update", update, _UPDATES),
        )

    def result(self, learned: Array, ok: Array) -> Learned:
        learned = nan_unless(ok, learned)
        return Learned(learned, jnp.linalg.norm(learned - self.weights), ok)


@eqx.filter_jit
def _delta_rule(
    setting: _Setting,
    variance: Array,
    keys: PRNGKeyArray,
    start: Array,
    rate: Array,
    samples: int,
    epochs: int,
) -> Learned:
    def run(variance: Array, key: PRNGKeyArray) -> Learned:
        input_key, noise_key = jax.random.split(key)
        inputs = jax.random.uniform(input_key, (samples, len(start)))
        labels = (inputs @ setting.weights > setting.true_threshold).astype(float)

        def learn(weights: Array, example: tuple[Array, Array, Array]) -> tuple[Array, None]:
            clean, noisy, label = example
            answer = ((weights * noisy).sum() > setting.threshold).astype(float)
            x = clean if setting.update == "clean" else noisy
            return weights + rate * (label - answer) * x, None

        def epoch(index: Array, weights: Array) -> Array:
            noisy = with_noise(inputs, variance, jax.random.fold_in(noise_key, index))
            return jax.lax.scan(learn, weights, (inputs, noisy, labels))[0]

        return setting.result(jax.lax.fori_loop(0, epochs, epoch, start), variance >= 0)

    # With the keys outermost, all noise levels share one draw of the random numbers.
    runs = jax.vmap(jax.vmap(run, (0, None)), (None, 0), 1)(variance.ravel(), keys.ravel())
    return jax.tree.map(lambda x: x.reshape((*variance.shape, *keys.shape, *x.shape[2:])), runs)


@jax.jit
def _mean_field(setting: _Setting, variance: Array) -> Learned:
    target = jax.grad(_mean_excess)(setting.weights, setting.true_threshold)
    inflation = jax.lax.stop_gradient(setting.threshold / setting.true_threshold)
    guess = setting.weights * jnp.where((inflation > 0) & (inflation < jnp.inf), inflation, 1)

    def one(variance: Array) -> Learned:
        def mean_step(weights: Array) -> Array:
            def excess(varied: Array) -> Array:
                # With the clean x in the update, the noise on the sum does not follow the weights.
                share = (weights @ weights) / (varied @ varied) if setting.update == "clean" else 1
                return _mean_excess(varied, setting.threshold, variance * share)

            return target - jax.grad(excess)(weights)

        learned, misfit = jax.lax.custom_root(mean_step, guess, _newton, _solve, has_aux=True)
        return setting.result(learned, (misfit <= _TOLERANCE) & (variance >= 0))

    return elementwise(one, variance, chunk=8)


def _mean_excess(weights: Array, threshold: Array, variance: Array | None = None) -> Array:
    """E (w·x − T)₊, with or without noise on x. Its gradient in w is E[y x]."""
    total = WeightedSum(weights)
    mirrored = -total.position(threshold)
    excess = total.integral(1, mirrored) if variance is None else total.noisy(1, mirrored, variance)
    return total.unit * excess


def _newton(function: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    """A root, and the relative size of the last step."""

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, _, count = state
        # Differences are close enough for the search, and compile far sooner than derivatives.
        nudge = 1e-7 * jnp.linalg.norm(point)
        values = jax.lax.map(function, point[None] + nudge * np.eye(len(point) + 1, len(point), -1))
        step = nudge * jnp.linalg.solve((values[1:] - values[:1]).T, values[0])
        size = jnp.linalg.norm(step) / jnp.linalg.norm(point)
        return point - step / jnp.maximum(1, 4 * size), size, count + 1

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] > _TOLERANCE) & (state[2] < _NEWTON_STEPS)

    return jax.lax.while_loop(unfinished, improve, (start, jnp.array(jnp.inf), jnp.array(0)))[:2]


def _solve(linear: Callable[[Array], Array], value: Array) -> Array:
    return jnp.linalg.solve(jax.vmap(linear, out_axes=1)(jnp.eye(len(value))), value)
