"""Two actors fit one linear model. Each has its own data, and a handle to the actor that holds the weights."""

import numpy as np

import xcluster

TRUE_WEIGHTS = np.array([2.0, -3.0, 0.5])


@xcluster.remote_class(cpus=0)
class ParameterServer:
    def __init__(self, size, learning_rate):
        self.weights = np.zeros(size)
        self.learning_rate = learning_rate
        self.updates = 0

    def apply(self, gradient):
        self.weights -= self.learning_rate * gradient
        self.updates += 1
        return self.weights


@xcluster.remote_class(wait=False, cpus=0.5)
class Trainer:
    def __init__(self, server, seed):
        self.server = server
        self.inputs = np.random.default_rng(seed).normal(size=(256, len(TRUE_WEIGHTS)))
        self.targets = self.inputs @ TRUE_WEIGHTS

    def train(self, steps):
        weights = self.server.weights
        for _ in range(steps):
            errors = self.inputs @ weights - self.targets
            weights = self.server.apply(self.inputs.T @ errors / len(errors))


xcluster.connect()
server = ParameterServer(len(TRUE_WEIGHTS), learning_rate=0.1)
for future in [Trainer(server, seed).train(200) for seed in range(2)]:
    future.get()
print(f"weights after {server.updates} updates: {server.weights.round(3).tolist()}")
