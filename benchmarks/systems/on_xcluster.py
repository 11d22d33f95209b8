import sys

import workloads

import xcluster

if sys.argv[1:] == ["torch_actors"]:
    import torch


@xcluster.remote_class
class Mirror:
    def nothing(self):
        pass

    def echo(self, value):
        return value


@xcluster.remote_class(wait=False)
class Summer:
    def total(self):
        return torch.ones(3).sum().item()


class XCluster(workloads.System):
    def start(self, slots):
        if slots > 1:
            self.cluster = xcluster.LocalCluster(cpus=slots)
            xcluster.connect(self.cluster.address)

    def actor(self):
        mirror = Mirror()
        return mirror.nothing, mirror.echo

    def through_future(self):
        mirror = Mirror.options(wait=False)()
        return lambda: mirror.nothing().get()

    def pipeline(self):
        mirror = Mirror.options(wait=False)()
        return lambda count: [future.get() for future in [mirror.echo(number) for number in range(count)]]

    def torch_actors(self, count):
        actors = [Summer() for _ in range(count)]
        sums = [future.get() for future in [actor.total() for actor in actors]]
        return sums, lambda: [xcluster.kill(actor) for actor in actors]


workloads.main(XCluster())
