"""What `estimate_regret` draws on a bandit, so that NumPy can replay the same seeds."""

from functools import partial

import jax
import numpy as np

from benchmarks import bandits_numpy
from jsparserl.common import bits
from jsparserl.runs.rounds import round_keys, theta_key


def draws(bandit, rounds, seeds):
    """Each seed's θ, and its `Draws` without normals for Thompson sampling."""

    def one_round(key, theta, time):
        keys = round_keys(key, time)
        context = bandit.known.draw(keys.context)
        noise = bandit.added_noise * bits.normals(keys.noise, (1,))[0]
        pick = bits.uniforms(keys.arm, (1,))[0]
        return context.features, context.available, bandit.means(context, theta), noise, pick

    def one_seed(index):
        key = jax.random.fold_in(bits.as_key(0), index)
        theta = bandit.draw_theta(theta_key(key))
        return theta, jax.vmap(partial(one_round, key, theta))(np.arange(rounds))

    thetas, arrays = jax.device_get(jax.jit(jax.vmap(one_seed))(np.arange(seeds)))
    arrays = [array if array.dtype == bool else array.astype(float) for array in arrays]
    unused = [None] * rounds
    return thetas, [bandits_numpy.Draws(*seed, unused) for seed in zip(*arrays, strict=True)]


def numpy_curves(name, seeds, **parameters):
    """The NumPy learner's cumulative regret, [seeds, rounds]."""
    learner = partial(getattr(bandits_numpy, name), seeds[0].arms.shape, 1e-10, **parameters)
    return np.array([bandits_numpy.play(learner(), seed) for seed in seeds])
