import sys

import ray
import workloads

if sys.argv[1:] == ["torch_actors"]:
    import torch


@ray.remote
class Mirror:
    def nothing(self):
        pass

    def echo(self, value):
        return value


@ray.remote
class Summer:
    def total(self):
        return torch.ones(3).sum().item()


class Ray(workloads.System):
    def start(self, slots):
        ray.init(num_cpus=slots, include_dashboard=False)

    def actor(self):
        mirror = Mirror.remote()
        return lambda: ray.get(mirror.nothing.remote()), lambda value: ray.get(mirror.echo.remote(value))

    def pipeline(self):
        mirror = Mirror.remote()
        return lambda count: ray.get([mirror.echo.remote(number) for number in range(count)])

    def torch_actors(self, count):
        actors = [Summer.remote() for _ in range(count)]
        return ray.get([actor.total.remote() for actor in actors]), lambda: [ray.kill(actor) for actor in actors]


workloads.main(Ray())
