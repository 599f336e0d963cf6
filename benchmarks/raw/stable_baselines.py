"""One run of Stable-Baselines3 with its defaults, in a Python of its own: TASK ALGORITHM SEED.

It gets the most steps that SparseQ's 100 episodes can have, and its columns are not disguised.
"""

import json
import sys
import time

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

TASKS = {
    "CartPole": ("CartPole-v1", 200),
    "MountainCar": ("MountainCar-v0", 200),
    "Acrobot": ("Acrobot-v1", 300),
}


class Distracted(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        size = env.observation_space.shape[0] + 100
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, **options):
        seen, info = self.env.reset(**options)
        self.drift = self.np_random.normal(size=100)
        return self.observation(seen), info

    def observation(self, seen):
        self.drift = 0.9 * self.drift + 0.19**0.5 * self.np_random.normal(size=100)
        return np.concatenate([seen, self.drift], dtype=np.float32)


def main(task, algorithm, seed):
    torch.set_num_threads(1)
    (name, horizon), started = TASKS[task], time.process_time()
    env = Monitor(Distracted(gym.make(name, max_episode_steps=horizon)))
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=int(seed), device="cpu")
    model.learn(100 * horizon)
    seconds = time.process_time() - started
    last = evaluate_policy(model, env, n_eval_episodes=16)[0]
    print(json.dumps({"seed": int(seed), "last": float(last), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
