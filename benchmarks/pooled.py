"""Pooled Lasso-FQI on a simulator with a long horizon, against scikit-learn on Gram matrices.

A point with momentum is pushed towards the origin for H = 60 steps. Both sides fit 9,000
transitions on 200 bumps for each of 3 actions with the default λ, in float32, and evaluate two
policies by 256 rollouts. The peer forms each action's Gram matrix once, starts each fit from
the last, and reads only the features that a fit uses.
"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Lasso

import jsparserl as jsr
from benchmarks.harness import Contest

HORIZON, EXPLORE, ROLLOUTS, SIZES = 60, 150, 256, (2, 4, 6, 12)
GRIDS = [np.stack(np.meshgrid(*[np.linspace(-1, 1, n)] * 2), -1).reshape(-1, 2) for n in SIZES]
CENTRES = np.concatenate(GRIDS).T.astype(np.float32)
SHARPNESS = np.repeat([(n - 1) ** 2 / 8 for n in SIZES], [n * n for n in SIZES]).astype(np.float32)


def moved(xp, x, v, action, noise):
    v = xp.clip(0.9 * v + 0.15 * (action - 1) + 0.05 * noise, -1, 1)
    x = xp.clip(x + 0.15 * v, -1, 1)
    return x, v, 1 - xp.abs(x)


def bumps(xp, x, v, used=slice(None)):
    return xp.exp(-SHARPNESS[used] * ((x - CENTRES[0, used]) ** 2 + (v - CENTRES[1, used]) ** 2))


def simulator():
    def step(key, state, action):
        x, v, reward = moved(jnp, *state, action, jax.random.normal(key))
        return (x, v), reward, False

    return jsr.envs.from_functions(
        lambda key: tuple(jax.random.uniform(key, (2,), minval=-1)),
        step,
        state_features=lambda state: bumps(jnp, *state),
        num_actions=3,
        horizon=HORIZON,
    )


def play(random, episodes, weights=None, intercepts=None):
    """Each step's x, v, action, next x, next v and reward, as [6, H·episodes]."""
    x, v, steps = *random.uniform(-1, 1, (2, episodes)).astype(np.float32), []
    for stage in range(HORIZON):
        action = random.integers(3, size=episodes)
        if weights is not None:
            used = np.flatnonzero(weights[stage].any(axis=0))
            q = bumps(np, x[:, None], v[:, None], used) @ weights[stage][:, used].T
            action = (q + intercepts[stage]).argmax(axis=1)
        action = action.astype(np.float32)
        after = moved(np, x, v, action, random.standard_normal(episodes, np.float32))
        steps.append((x, v, action, *after))
        x, v, _ = after
    return np.transpose(steps, (1, 0, 2)).reshape(6, -1)


def script(seed, tol, violations=None):
    """One seed's greedy return."""
    random = np.random.default_rng(seed)
    x, v, actions, next_x, next_v, rewards = play(random, EXPLORE)
    ahead, size, groups = bumps(np, next_x[:, None], next_v[:, None]).T.copy(), len(x), []
    for own in actions == np.arange(3)[:, None]:
        X = bumps(np, x[own, None], v[own, None])
        centre, scale = X.mean(axis=0), X.std(axis=0)
        X = np.asfortranarray((X - centre) / scale)
        model = Lasso(
            precompute=X.T @ X, fit_intercept=False, warm_start=True, copy_X=False, tol=tol
        )
        groups.append((own, X, centre, scale, model))
    weights = np.zeros((HORIZON + 1, 3, len(SHARPNESS)), np.float32)
    intercepts = np.zeros((HORIZON + 1, 3), np.float32)
    for stage in reversed(range(HORIZON)):
        used = np.flatnonzero(weights[stage + 1].any(axis=0))
        q = weights[stage + 1][:, used] @ ahead[used] + intercepts[stage + 1, :, None]
        y = rewards + q.max(axis=0).clip(0, HORIZON)
        centred = [y[own] - y[own].mean() for own, *_ in groups]
        lam = 1.4 * np.concatenate(centred).std() * np.sqrt(2 * np.log(2 * 3 * 201) / size)
        for action, (own, X, centre, scale, model) in enumerate(groups):
            model.alpha = float(lam / 2 * np.sqrt(size / len(X)))
            coef = model.fit(X, centred[action], check_input=False).coef_
            weights[stage, action] = coef / scale
            intercepts[stage, action] = y[own].mean() - centre @ weights[stage, action]
            if violations is not None:
                slope = (centred[action] - X @ coef) @ X / len(X) / model.alpha
                violations.append(np.max(np.abs(slope - np.sign(coef)) - (coef == 0)))
    play(random, ROLLOUTS)
    return play(random, ROLLOUTS, weights, intercepts)[-1].sum() / ROLLOUTS


def loosest_tolerance():
    """The first at which the script's typical fit meets our stopping rule."""
    for tol in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4):
        script(0, tol, violations := [])
        if np.median(violations) <= 0.01:
            break
    return tol


def contest():
    env, seeds, tol, returns = simulator(), 8, loosest_tolerance(), ([], [])
    agent = jsr.agents.LassoFQI(EXPLORE, pool=True, refit=False)

    def ours():
        result = jsr.estimate_return(env, agent, 1000, seeds, record="gap", progress=False)
        assert not result.unconverged.any()
        returns[0].append(result.records["gap"].mean())
        return seeds

    def theirs():
        returns[1].append(script(len(returns[1]), tol))
        return 1

    def agreement():
        return "returns of {:.1f} and {:.1f}".format(*map(np.mean, returns))

    return Contest(ours, theirs, "seeds", "scikit-learn on Gram matrices", agreement)


CONTESTS = {"simulator, pooled": contest}
