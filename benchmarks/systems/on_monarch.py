import workloads
from monarch.actor import Actor, endpoint, this_host


class Mirror(Actor):
    @endpoint
    def nothing(self):
        pass

    @endpoint
    def echo(self, value):
        return value


class Monarch(workloads.System):
    def start(self, slots):
        self.processes = []

    def spawn(self):
        self.processes.append(this_host().spawn_procs(per_host={"procs": 1}))
        return self.processes[-1].spawn("mirror", Mirror)

    def actor(self):
        mirror = self.spawn()
        return lambda: mirror.nothing.call_one().get(), lambda value: mirror.echo.call_one(value).get()

    def pipeline(self):
        mirror = self.spawn()
        return lambda count: [future.get() for future in [mirror.echo.call_one(number) for number in range(count)]]


if __name__ == "__main__":
    workloads.main(Monarch())
