"""Ray's Compiled Graph: a call that is declared ahead, and travels through shared memory."""

from collections import deque

import ray
import workloads
from ray.dag import InputNode

IN_FLIGHT = 10  # its default limit


@ray.remote
class Mirror:
    def echo(self, value):
        return value


class Graph(workloads.System):
    def start(self, slots):
        ray.init(num_cpus=slots, include_dashboard=False)

    def compiled(self):
        with InputNode() as value:
            return Mirror.remote().echo.bind(value).experimental_compile().execute

    def actor(self):
        execute = self.compiled()
        # A graph must have an input, and bytes are its fastest, since it does not pickle them.
        return lambda: execute(b"").get() or None, lambda value: execute(value).get()

    def pipeline(self):
        execute = self.compiled()

        def run(count):
            answers, waiting = [], deque()
            for number in range(count):
                waiting.append(execute(number))
                if len(waiting) == IN_FLIGHT:
                    answers.append(waiting.popleft().get())
            return answers + [reference.get() for reference in waiting]

        return run


workloads.main(Graph())
